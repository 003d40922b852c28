"""Requests that schemathesis makes from the OpenAPI description get no 500, and answers that it describes."""

import subprocess
import sys

import pytest

from tests.serving import KEY, server_thread

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize("name", ["classifier", "embedder", "translator"])
def test_schemathesis(trained, tmp_path, name):
    with server_thread(trained(name), key=KEY) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--seed", "1", "--max-examples", "15", "--phases", "coverage,fuzzing", "--checks", CHECKS]
        command += ["--header", f"Authorization: Bearer {KEY}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        counts = server.client.get("/metrics").text
    assert 'route="/v1/predict",status="200"' in counts
    assert 'route="/v1/predict",status="422"' in counts
    assert 'status="500"' not in counts
