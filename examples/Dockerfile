# A server for one model, on the CPU. In the repository's folder:
#
#   docker build -f examples/Dockerfile -t glotfit-serve .
#   docker run -p 127.0.0.1:8000:8000 -v "$PWD/runs/toxic/model:/model:ro" -e GLOTFIT_API_KEY glotfit-serve
#
# It needs GLOTFIT_API_KEY. Behind a proxy that guards it, add --no-auth after the image's name.
# /model may be an ONNX export too. This file has not been built: no Docker engine was at hand.
FROM python:3.12-slim

# glotfit compiles its attention kernel for the processor that it starts on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir torch --index-url https://download.pytorch.org/whl/cpu
COPY pyproject.toml README.md LICENSE /glotfit/
COPY src /glotfit/src
RUN pip install --no-cache-dir '/glotfit[serve,onnx]'

RUN useradd --create-home glotfit
USER glotfit
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]

# In this form glotfit itself gets the SIGTERM of `docker stop`, and ends before it would be killed.
ENTRYPOINT ["glotfit", "serve", "/model", "--host", "0.0.0.0"]
