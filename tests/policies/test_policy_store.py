import random
import subprocess
import sys
import time

import pytest

from policies.errors import BadPolicyFile, PolicyError
from policies.store import Stage, Store
from policies.versions import Versions
from tests.support.networks import random_policy


@pytest.fixture
def versions(tmp_path):
    return Versions(tmp_path / "store", ".bin", "file")


def activated(versions, count):
    ids = [versions.add(bytes([n]), "test") for n in range(count)]
    for version in ids:
        versions.activate(version)
    return ids


def test_rollback_walks_back_to_none_and_what_it_left_stays_out(versions):
    first, second, third = activated(versions, 3)
    assert [versions.rollback() for _ in range(4)] == [second, first, None, None]
    versions.add(bytes([2]), "sent again")
    for attempt in (versions.activate, versions.rollback):
        with pytest.raises(PolicyError, match="stays out"):
            attempt(third)


def test_rollback_to_a_version_bans_only_the_one_in_use(versions):
    first, second, third = activated(versions, 3)
    assert versions.rollback(first[:6].upper()) == first
    assert list(versions.index().rolled_back) == [third]
    versions.activate(second)
    assert versions.rollback("none") is None
    assert versions.index().line == []


def test_rollback_of_a_visitor_returns_to_the_active_version(versions):
    _, second = activated(versions, 2)
    assert versions.rollback(leaving="visitor") == second
    assert list(versions.index().rolled_back) == ["visitor"]


def test_days_of_learning_keep_the_store_small_and_lose_nothing_that_was_chosen(versions):
    imported = versions.add(b"imported", "imported")
    ids = []
    for n in range(100):
        ids.append(versions.add(bytes([n]), "learned", keep_at_most=8))
        if n == 11:
            versions.activate(ids[-1])
    stored = {path.stem for path in versions.folder.glob("*.bin")}
    assert stored == set(versions.index().entries)
    assert len(stored) <= 10
    assert {imported, ids[11], *ids[-4:]} <= stored


def test_policies_are_found_by_prefix_and_checked_against_their_name(tmp_path):
    store, policy = Store(tmp_path), random_policy()
    store.add(policy)
    store.set_stage(policy.id, "here", Stage.REDUCED, "")
    assert Store(tmp_path).get(policy.id[:4]).data == policy.data
    assert Store(tmp_path).stages(policy.id) == {"here": Stage.REDUCED}
    with pytest.raises(BadPolicyFile, match=policy.id):
        store.get("zzz")
    store.versions.path(policy.id).write_bytes(random_policy(1).data)
    with pytest.raises(PolicyError, match="has changed"):
        store.get(policy.id)


WRITER = """
import os, sys
from pathlib import Path
from policies.versions import Versions
versions = Versions(Path(sys.argv[1]), ".bin", "file")
while True:
    versions.activate(versions.add(os.urandom(20000), "test"))
    versions.add(os.urandom(20000), "learned", keep_at_most=2)
    print(flush=True)
"""


def test_the_store_opens_after_writers_are_killed(versions):
    moments = random.Random(0)
    for _ in range(2):
        command = [sys.executable, "-c", WRITER, versions.folder]
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        for writer in writers:
            assert writer.stdout.readline()
        time.sleep(moments.uniform(0, 0.05))
        for writer in writers:
            writer.kill()
            writer.communicate()
        index = versions.index()
        assert index.active
        assert all(versions.read(version) for version in index.entries)
