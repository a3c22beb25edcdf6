import threading
from functools import partial

import pytest

from interp.errors import InterpError, did_you_mean
from interp.runs import cluster
from interp.runs.progress import CancelledError, Monitor, monitored

distributed = pytest.importorskip("distributed")


def test_waiting_for_a_worker_ends_on_cancel_and_on_a_lost_scheduler():
    question = partial(did_you_mean, "a", ["b"])
    scheduler = {"cls": distributed.Scheduler, "options": cluster._LOOPBACK | {"port": 0}}
    with (
        distributed.SpecCluster({}, scheduler) as empty,
        cluster.joined_client(empty.scheduler_address) as client,
    ):
        with monitored(Monitor()) as monitor, pytest.raises(CancelledError):
            threading.Timer(0.3, monitor.cancel.set).start()
            cluster.ask_a_worker(client, question)
        assert "waiting" in monitor.label
        closing = threading.Timer(0.3, empty.close)
        closing.start()
        with pytest.raises(InterpError, match="scheduler is lost"):
            cluster.ask_a_worker(client, question)
        closing.join()


def test_a_malformed_address_is_named():
    with pytest.raises(InterpError, match="No Dask scheduler"), cluster.joined_client("tpc://127.0.0.1:1"):
        pass
