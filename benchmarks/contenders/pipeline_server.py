"""What a user of transformers would write: FastAPI, calling `pipeline` for each request."""

import socket
import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import pipeline

classify = pipeline("text-classification", sys.argv[1], top_k=None)
app = FastAPI()


class Request(BaseModel):
    texts: list[str]


@app.post("/threads")
def in_the_thread_pool(request: Request):
    return {"results": classify(request.texts, truncation=True)}


@app.post("/serial")
async def one_at_a_time(request: Request):
    return {"results": classify(request.texts, truncation=True)}


with socket.create_server(("127.0.0.1", 0)) as listener:
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])
