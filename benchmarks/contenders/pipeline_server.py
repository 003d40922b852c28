"""What a user of transformers would write: FastAPI, calling `pipeline` for each request.

With a file after the model's folder, it is the script that answers that file's first row and ends.
"""

import json
import sys
from pathlib import Path

from transformers import pipeline


def serve(classify) -> None:
    import socket

    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Request(BaseModel):
        texts: list[str]

    app = FastAPI()

    @app.post("/threads")
    def in_the_thread_pool(request: Request):
        return {"results": classify(request.texts, truncation=True)}

    @app.post("/serial")
    async def one_at_a_time(request: Request):
        return {"results": classify(request.texts, truncation=True)}

    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])


if __name__ == "__main__":
    classifier = pipeline("text-classification", sys.argv[1], top_k=None)
    if len(sys.argv) > 2:
        print(classifier(json.loads(Path(sys.argv[2]).read_text().splitlines()[0])["text"]))
    else:
        serve(classifier)
