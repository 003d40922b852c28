import json
import os
import re
import subprocess
import sys

import pytest

_PROGRAM = """\
import json, sys
sys.modules.update(torch=None, glotfit=None)  # importing either now fails
folder, texts = sys.argv[1], json.load(sys.stdin)
{snippet}
print(json.dumps([{wanted}], default=lambda array: array.tolist()))
"""


@pytest.fixture
def without_torch():
    """Runs the code in an export's card in a process of its own, and gives the values of `wanted`.

    GLOTFIT_ONNX_PYTHON names a Python with what an ONNX card says to install. Its tokenizers may be newer
    than transformers allows here.
    """

    def run(folder, texts, wanted):
        snippet = re.findall(r"(?s)```python\n(.*?)```", (folder / "README.md").read_text())[-1]
        python = (folder / "model.onnx").exists() and os.environ.get("GLOTFIT_ONNX_PYTHON")
        command = [python or sys.executable, "-c", _PROGRAM.format(snippet=snippet, wanted=wanted), folder]
        done = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
