"""The page at /, for trying the models. It is one response, and loads nothing from elsewhere."""

import base64
import hashlib
from importlib.resources import files


def render_page() -> tuple[str, str]:
    """The HTML, and a Content-Security-Policy that allows only its own script and calls to its server."""
    own = files(__name__)
    style = own.joinpath("page.css").read_text("utf-8")
    script = "".join(own.joinpath(name).read_text("utf-8") for name in ("views.js", "page.js"))
    html = (
        own.joinpath("page.html").read_text("utf-8").replace("/*style*/", style).replace("/*script*/", script)
    )
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return html, policy


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
