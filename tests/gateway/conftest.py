import pytest
from gateway_helpers import KEY


@pytest.fixture(autouse=True)
def made_up_keys(no_real_service, service, monkeypatch, short_waits):
    """Should the gateway fail to set an address, a client still finds only the mock."""
    for name, version in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv(f"{name}_BASE_URL", service.url + version)
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
