import pytest
import torch


@pytest.fixture(autouse=True)
def _single_thread():
    """On these tiny models a second thread, on a core that other tests share, only slows training."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
