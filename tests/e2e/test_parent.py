"""The parent process: privileges, lost children, systemd's notices and being process 1."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from support.client import ask, connect, eventually, get, head, read_reply, statuses
from support.daemon import FOURTH_REFUSED, has_ended, key_table
from support.hook import HOOKS
from support.metrics import METRICS, metric
from support.threads import ANY_THREAD, hold_still
from support.wire import GUARDED

# A container's parent may have no more than these.
FEW_CAPABILITIES = [
    "setpriv",
    "--bounding-set=-all,+sys_admin,+net_admin,+setuid,+setgid,+net_bind_service",
]


def fields_of(task):
    lines = (task / "status").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines if ":\t" in line)


# Not marked quick: ThreadSanitizer starts a thread of its own in a child before that drops anything.
def test_no_process_that_holds_a_clients_socket_has_any_privilege(start, wire, open_sockets):
    daemon = start({**GUARDED, **HOOKS, **METRICS, "shim.upstream": ["http://127.0.0.1:5200"]})
    for command in ("reload", "restart", "reload"):
        daemon.ctl(command)
        for port in (8080, 8081, 8082, 9464):
            open_sockets.enter_context(connect(port=port))
    listing = ["ss", "-Htpn", "state", "established", "sport < 10000"]
    eventually(lambda: subprocess.check_output(listing, text=True).count("pid=") >= 8)
    assert f"pid={daemon.process.pid}," not in subprocess.check_output(listing, text=True)
    assert len(daemon.children()) == 2
    for child in daemon.children():
        for fields in map(fields_of, Path(f"/proc/{child}/task").iterdir()):
            assert {fields[name] for name in fields if name.startswith("Cap")} == {"0" * 16}
            assert "0" not in f"{fields['Uid']} {fields['Gid']} {fields['Groups']}".split()
            assert fields["NoNewPrivs"] == "1"
    assert fields_of(Path(f"/proc/{daemon.process.pid}"))["Threads"] == "1"
    assert (daemon.folder / "control.sock").stat().st_mode & 0o777 == 0o660


@pytest.mark.quick
def test_files_for_root_alone_still_work_and_stay_roots(daemons, upstream, authority, folder):
    daemon = daemons(
        {**authority.shim_settings(), "identity.keys_file": "keys", "daemon.access_log": "access"}
    )
    (daemon.folder / "keys").write_text(key_table("k1"))
    folder.chmod(0o700)
    daemon.start()
    for command in (["reload"], ["restart"], ["deny", "add", "192.0.2.1"]):
        daemon.ctl(*command)
    daemon.kill_child()
    log = daemon.folder / "access"
    log.rename(daemon.folder / "rotated")
    eventually(log.exists)
    assert statuses(4, key="k1", port=8443, tls=authority.client_context()) == FOURTH_REFUSED
    eventually(lambda: log.read_text().count('"k1"') == 4)
    assert {each.stat().st_uid for each in daemon.folder.rglob("*")} == {0}


def test_the_child_has_its_users_groups(daemons, upstream):
    daemon = daemons()
    (daemon.folder / "group").write_text("api:x:4242:nobody\n")
    daemon.wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind group /etc/group && exec "$@"', "-"]
    assert fields_of(Path(f"/proc/{daemon.start().child}"))["Groups"].split() == ["4242", "65534"]


@pytest.mark.parametrize(
    "settings, link, target",
    [
        ({"daemon.access_log": "open/logs/access"}, "logs", "../private"),
        ({"daemon.state_dir": "open/state"}, "state", "../private"),
        ({"daemon.state_dir": "open"}, "lock", "../private/lock"),
    ],
)
def test_the_parent_makes_no_file_through_a_link_of_the_childs_user(daemons, settings, link, target):
    daemon = daemons(settings)
    for name in ("open", "private"):
        (daemon.folder / name).mkdir(0o700)
    (daemon.folder / "open" / link).symlink_to(target)
    for name in ("open", f"open/{link}"):
        os.lchown(daemon.folder / name, 65534, 65534)
    if "daemon.access_log" in settings:
        daemon.start()
        eventually(lambda: "cannot write the access log" in daemon.problems())
    else:
        assert "link" in daemon.fail_to_start()
    assert list((daemon.folder / "private").iterdir()) == []


def test_a_file_that_a_failed_restart_named_is_not_granted_later(start):
    daemon = start({"daemon.access_log": "access"})
    (daemon.folder / "secret").write_text("no keys")
    daemon.configure({"identity.keys_file": "secret"})
    daemon.refuses("reload"), daemon.refuses("restart")
    assert (daemon.folder / "state/named_files").read_text() == f"a{daemon.folder}/access\0"


def test_restart_and_recovery_need_no_privilege(daemons, upstream):
    daemon = daemons()
    daemon.folder.chmod(0o777)
    daemon.wrapper = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    daemon.start()
    assert get().status == 200
    daemon.ctl("restart")
    assert get().status == 200
    daemon.kill_child()
    assert statuses(2) == [200, 429]


@pytest.mark.quick
def test_a_crashed_child_is_replaced_while_connections_wait(start):
    daemon = start(METRICS)
    daemon.reload({**METRICS, "limits.unauthenticated_per_minute": 2, "daemon.workers": 3})
    assert get().status == 200
    daemon.process.send_signal(signal.SIGSTOP)
    lost = daemon.child
    daemon.signal_child(signal.SIGKILL)
    eventually(lambda: has_ended(lost))
    with connect() as waiting:
        waiting.sendall(head())
        daemon.process.send_signal(signal.SIGCONT)
        assert [read_reply(waiting).status, ask(waiting).status] == [200, 429]
    status = daemon.status()
    assert status["processes"]["crashes"] == metric('children_lost_total{cause="crash"}') == 1
    assert f"{lost} was killed by signal 9" in status["warnings"][0]
    assert (status["workers"], status["waiting_for_restart"]) == (2, ["daemon.workers"])


def test_a_child_that_cannot_start_is_tried_again_ever_less_often(start):
    daemon = start()
    table = daemon.folder / "state/rules"
    table.unlink()
    table.mkdir()
    daemon.signal_child(signal.SIGKILL)
    eventually(lambda: daemon.log.count("a new one cannot start") >= 6)
    times = [
        datetime.fromisoformat(line.split()[0])
        for line in daemon.log.splitlines()
        if "a new one cannot start" in line
    ]
    assert (times[5] - times[4]).total_seconds() >= 0.4
    with connect() as waiting:
        table.rmdir()
        assert ask(waiting).status == 200


@pytest.mark.quick
def test_a_lost_child_is_replaced_whatever_has_become_of_its_files(daemons, upstream, authority):
    settings = authority.shim_settings()
    daemon = daemons({**settings, "shim.tls.key": "key.pem"})
    key, keys = Path(shutil.copy(settings["shim.tls.key"], daemon.folder / "key.pem")), daemon.folder / "keys"
    keys.write_text(key_table("k1"))
    daemon.start().reload({**settings, "shim.tls.key": "key.pem", "identity.keys_file": "keys"})
    key.unlink()
    keys.write_text("half a fi")
    daemon.refuses("reload"), daemon.refuses("restart")
    for _ in range(2):
        daemon.kill_child()
        assert get(port=8443, tls=authority.client_context()).status == 200
    assert daemon.json("key", "list")["id"] == "k1"
    assert "as they were last loaded" in daemon.status()["warnings"][0]
    shutil.copy(settings["shim.tls.key"], key)
    keys.write_text(key_table("k2"))
    daemon.kill_child()
    assert daemon.json("key", "list")["id"] == "k2"


def test_a_lost_child_is_replaced_though_an_interface_is_gone(start):
    subprocess.run("ip link add gone0 type veth peer name gone1".split(), check=True)
    daemon = start({"kernel.interfaces": ["gone0"]})
    subprocess.run("ip link delete gone0".split(), check=True)
    daemon.kill_child()
    assert get().status == 200 and "gone0" in daemon.problems()


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize("event", ["crash", "restart"])
def test_a_state_folder_that_was_removed_or_restored_is_locked_anew(start, daemons, restored, event):
    daemon = start()
    daemon.ctl("key", "add", "k1")
    state = daemon.folder / "state"
    backup = state.rename(daemon.folder / "backup")
    if restored:
        shutil.copytree(backup, state)
    daemon.kill_child() if event == "crash" else daemon.ctl("restart")
    assert get().status == 200 and len(daemon.rows("key", "list")) == restored
    second = daemons({"daemon.state_dir": str(state), "shim.listen": "127.0.0.1:8090"})
    assert "another edgelimitd is using" in second.fail_to_start()


@pytest.mark.parametrize("stuck", ["process", "worker"])
def test_a_hung_child_is_killed_even_without_cap_kill(daemons, upstream, stuck):
    daemon = daemons(METRICS)
    daemon.wrapper = FEW_CAPABILITIES
    hung = daemon.start().child
    if stuck == "process":
        daemon.signal_child(signal.SIGSTOP)
    else:
        thread = hold_still(daemon, "worker-1")
        # Whoever traces a thread must collect it, or its process cannot be reaped.
        os.waitpid(thread, ANY_THREAD)
    eventually(lambda: daemon.child != hung, 30)
    assert get().status == 200 and metric('children_lost_total{cause="hang"}') == 1
    assert "made no progress" in daemon.status()["warnings"][0]


@pytest.mark.parametrize("wrapper", [[], FEW_CAPABILITIES])
def test_a_killed_parent_leaves_nothing_in_the_way(daemons, upstream, wrapper):
    daemon = daemons()
    daemon.wrapper = wrapper
    daemon.start()
    with connect() as idle:
        ask(idle)
        daemon.ctl("restart")
        children = daemon.children()
        daemon.process.kill()
        daemon.process.wait()
        daemon.start()
    assert len(children) == 2 and all(map(has_ended, children))
    assert statuses(3) == [200, 200, 429]


def test_a_stop_drains_the_earlier_children_too(start, upstream):
    daemon = start()
    with connect() as busy:
        busy.sendall(head("/api/x?sleep=1.5"))
        eventually(lambda: upstream.seen)
        daemon.ctl("restart")
        daemon.process.send_signal(signal.SIGUSR2)
        daemon.process.terminate()
        assert read_reply(busy).status == 200
    assert daemon.process.wait(10) == 0 and not (daemon.folder / "control.sock").exists()


def test_systemd_hears_of_readiness_reloads_restarts_life_and_the_stop(daemons, upstream, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(30)

        def notices(count):
            heard = (systemd.recv(4096).decode().split()[0] for _ in itertools.count())
            return list(itertools.islice((each for each in heard if each != "WATCHDOG=1"), count))

        daemon = daemons()
        daemon.environment = {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "3000000"}
        daemon.launch()
        assert notices(1) == ["READY=1"] and get().status == 200
        for number in (signal.SIGHUP, signal.SIGUSR2):
            for settings in ({"mistake": 1}, {}):
                daemon.configure(settings).process.send_signal(number)
                assert notices(2) == ["RELOADING=1", "READY=1"]
        assert [systemd.recv(4096) for _ in range(2)] == [b"WATCHDOG=1"] * 2
        daemon.process.terminate()
        assert notices(1) == ["STOPPING=1"]


def test_as_process_1_it_restarts_reaps_orphans_and_stops(daemons, upstream):
    daemon = daemons()
    daemon.wrapper = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    (parent,) = daemon.start().children()
    os.kill(parent, signal.SIGUSR2)
    eventually(lambda: daemon.status()["processes"]["restarts"] == 1)
    assert daemon.status()["processes"]["parent"] == 1 and statuses(4) == FOURTH_REFUSED
    subprocess.run(["nsenter", "-t", str(parent), "--pid", "sh", "-c", "sleep 0.1 &"], check=True)
    children = Path(f"/proc/{parent}/task/{parent}/children")
    eventually(lambda: len(children.read_text().split()) == 1)
    os.kill(parent, signal.SIGTERM)
    assert daemon.process.wait(10) == 0
