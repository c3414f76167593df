from types import SimpleNamespace

from hil.home import Home
from hil.lifecycle.selection import open_store, setting_of
from hil.lifecycle.steward import Steward
from hil.rigs.rig import load_rig
from policies.errors import PolicyError
from policies.store import Evidence, Store
from safety.core.codes import State
from tests.support.logs import blank_run, rows_of, write_log


def test_harm_is_found_although_evidence_cannot_be_saved(tmp_path, monkeypatch):
    rig, said = load_rig(), []
    store = open_store(Home(), rig)
    policy = store.active().id
    about = {"setting": setting_of(rig, "simulated"), "trace_key": "flat", "trace": "flat", "run": "base"}
    store.save_evidence(Evidence(policy=None, stage="shadow", stretches=[(0.04, 0, 0)] * 50, **about))

    header, ticks = blank_run(rig, 1000)
    header |= {"trace_digest": "flat", "trace_s": 20.0}
    ticks["result"]["state"], ticks["sensed"]["trace_s"] = State.RUNNING, ticks["sensed"]["time_s"]
    ticks["sensed"]["reference"] = 1.0  # an error ten times the base's
    swap = {"kind": "policy", "tick": 100, "policy": policy, "share": 1.0, "exploring": False}
    log = write_log(tmp_path / "run", rows_of(ticks), [swap], header)

    def full_disk(self, evidence):
        raise PolicyError("The disk is full.")

    monkeypatch.setattr(Store, "save_evidence", full_disk)
    plan = SimpleNamespace(log=log, header=header, run="run")
    Steward().close(SimpleNamespace(home=Home(), rig=rig, plan=plan, notify=said.append), {})
    assert list(store.rolled_back()) == [policy]
    assert sum("The disk is full." in text for text in said) == 1
