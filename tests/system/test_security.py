"""Who can reach a service, and what a caller can make it do."""

import contextlib
import ipaddress
import json
import os
import select
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import fedflock as package
import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from support import (
    DEADLINE,
    ROOT,
    Run,
    assert_mentions,
    error_line,
    fedflock,
    kind,
    parse_json,
    run,
    small_gossip,
)
from system.namespaces import Network
from system.processes import ANY_PORT

CANARY = "a line that only the machine's owner may read"
ONE_THREAD = ("--device", "cpu", "--threads", 1)


@pytest.fixture(scope="module")
def protos(tmp_path_factory):
    """Every file of proto/, so that a new service or RPC is tested without being named here."""
    out = tmp_path_factory.mktemp("protos") / "descriptors"
    names = [str(path.relative_to(ROOT)) for path in ROOT.glob("proto/*.proto")]
    protoc = Path(sys.executable).with_name("protoc")
    subprocess.run([protoc, "--include_imports", f"-o{out}", *names], cwd=ROOT, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    files = map(pool.FindFileByName, names)
    return {name: service for file in files for name, service in file.services_by_name.items()}


def open_channel(address, certificate=None):
    options = [("grpc.enable_http_proxy", 0)]
    if not certificate:
        return grpc.insecure_channel(address, options)
    trust = grpc.ssl_channel_credentials(certificate.encode())
    options.append(("grpc.ssl_target_name_override", "fedflock"))
    return grpc.secure_channel(address, trust, options)


def exchange(channel, path, request, authorization=None):
    """Sends one message and returns the replies. On the wire, every kind of RPC is a stream."""
    metadata = [] if authorization is None else [("authorization", authorization)]
    return list(channel.stream_stream(path)(iter([request]), DEADLINE, metadata))


def call(channel, method, authorization, **fields):
    request = json_format.ParseDict(fields, message_factory.GetMessageClass(method.input_type)())
    path = f"/{method.containing_service.full_name}/{method.name}"
    replies = exchange(channel, path, request.SerializeToString(), authorization)
    return [message_factory.GetMessageClass(method.output_type).FromString(x) for x in replies]


def outcome(function, *args, **options):
    try:
        function(*args, **options)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


class Server:
    """A coordinator on loopback, which a test can call with messages of its own making."""

    def __init__(self, state, start, protos, *options):
        self.state = state
        self.start = start
        self.methods = protos["Coordinator"].methods_by_name
        self.file = state / "credentials"
        self.access = ("--credentials", self.file)
        self.process = start("coordinator", "--state", state, "--listen", ANY_PORT, *options)
        self.process.wait_until(self.file.exists, "the credentials")
        self.credentials = json.loads(self.file.read_text())
        self.address, self.token = self.credentials["address"], self.credentials["token"]

    def channel(self):
        return open_channel(self.address, self.credentials.get("certificate"))

    def call(self, name, /, **fields):
        with self.channel() as channel:
            return call(channel, self.methods[name], f"Bearer {self.token}", **fields)

    def status(self):
        return parse_json(fedflock("status", *self.access, "--json").stdout)

    def add_workers(self, count):
        workers = [self.start("worker", *self.access, *ONE_THREAD) for _ in range(count)]
        self.process.wait_until(lambda: len(self.status()["workers"]) == count, "the workers")
        return workers

    def submit(self, experiment, out):
        done = fedflock("submit", experiment, *self.access, "--wait", "--out", out)
        return Run(out, done.stdout + done.stderr)

    def changed_credentials(self, **changes):
        path = self.state.with_name("changed-credentials")
        path.touch(0o600)
        path.write_text(json.dumps(self.credentials | changes))
        return path


@pytest.fixture
def serve(tmp_path, start, protos):
    return lambda *options: Server(tmp_path / "state", start, protos, *options)


@pytest.fixture
def certify(tmp_path):
    """Makes NAME.crt and NAME.key as a user would, and returns the options that name them."""
    if not shutil.which("openssl"):
        pytest.skip("openssl not found")

    def make(name, names="DNS:fedflock", signer=None):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        command += f" -subj /CN={name} -addext subjectAltName={names}"
        command += f" -out {name}.crt -keyout {name}.key"
        command += f" -CA {signer}.crt -CAkey {signer}.key" if signer else ""
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        return "--tls-cert", tmp_path / f"{name}.crt", "--tls-key", tmp_path / f"{name}.key"

    return make


@pytest.fixture(params=["plain", "tls"])
def any_server(request, serve):
    return serve(*(request.getfixturevalue("certify")("own") if request.param == "tls" else ()))


@pytest.fixture
def host(tmp_path, start):
    """A machine with a network of its own, where default ports are free and harm nobody."""
    with Network(tmp_path, start) as network:
        yield network.add_host()


def test_every_rpc_refuses_missing_and_wrong_credentials(any_server, protos):
    server, token = any_server, any_server.token
    server.add_workers(1)
    (before,) = server.call("Status")
    (worker,) = before.workers
    assert bool(worker.certificate) == bool(server.credentials.get("certificate"))
    near_miss = token[:-1] + ("1" if token.endswith("0") else "0")
    wrong = [None, "", "Bearer", token, f"Basic {token}"]
    wrong += [f"Bearer {text}" for text in (near_miss, token[:-1], token + "0")]

    peer = open_channel(f"127.0.0.1:{worker.peer_port}", worker.certificate)
    with server.channel() as coordinator, peer:
        channels = {"Coordinator": coordinator, "Peer": peer}
        assert channels.keys() == protos.keys()
        for name, service in protos.items():
            for method in service.methods:
                codes = {outcome(call, channels[name], method, given) for given in wrong}
                assert codes == {grpc.StatusCode.UNAUTHENTICATED}, method.full_name
        assert server.call("Status") == [before]
        for name, service in protos.items():
            for method in service.methods:
                code = outcome(call, channels[name], method, f"Bearer {token}")
                assert code != grpc.StatusCode.UNAUTHENTICATED, method.full_name


def test_health_and_reflection_need_no_token(any_server):
    # In the wire format: `status: SERVING`, and `list_services: ""`.
    serving, list_services = b"\x08\x01", b"\x3a\x00"
    reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    with any_server.channel() as channel:
        assert exchange(channel, "/grpc.health.v1.Health/Check", b"") == [serving]
        (services,) = exchange(channel, reflection, list_services)
    assert b"fedflock.pb.Coordinator" in services


def listeners(host):
    """The addresses of the host's listening TCP sockets."""
    listening = "0A"
    found = []
    for table in Path(f"/proc/{host.spaces.holder.pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == listening:
                raw = bytes.fromhex(row[1].partition(":")[0])
                words = (raw[i : i + 4][::-1] for i in range(0, len(raw), 4))
                address = ipaddress.ip_address(b"".join(words))
                found.append(getattr(address, "ipv4_mapped", None) or address)
    return found


def test_everything_listens_on_loopback_by_default(host, experiment):
    for file in experiment.parent.glob("*.[ny]*"):
        shutil.copy(file, host.folder)
    coordinator = host.start("coordinator", "--state", "state")
    coordinator.wait_until((host.folder / "state/credentials").exists, "the credentials")
    access = ("--credentials", "state/credentials")
    host.start("worker", *access, *ONE_THREAD)
    host.fedflock("submit", experiment.name, *access, "--wait", "--out", "submitted")
    # Each serves gRPC and metrics.
    assert len(listeners(host)) == 4

    options = ("--set", "rounds=10000000", "--workers", 2, *ONE_THREAD, "--out", "local")
    host.start("run", experiment.name, *options).wait_for_round(host.folder / "local")
    assert len(listeners(host)) > 4
    assert all(address.is_loopback for address in listeners(host))


def test_off_loopback_a_certificate_is_made_kept_and_required(host):
    command = ("coordinator", "--state", "state", "--listen", f"{host.ip}:7470")
    access = ("--credentials", "state/credentials")
    state = host.folder / "state"
    first = host.start(*command)
    first.wait_until((state / "credentials").exists, "the credentials")
    files = {name: (state / name).read_text() for name in ("credentials", "tls.crt", "tls.key")}
    assert {stat.S_IMODE((state / name).stat().st_mode) for name in files} == {0o600}
    credentials = json.loads(files["credentials"])
    assert credentials.keys() == {"token", "address", "certificate", "server_name"}
    assert credentials["certificate"] == files["tls.crt"]

    first.kill()
    host.start(*command).announced(r"listening on (.+)")
    assert {name: (state / name).read_text() for name in files} == files
    assert parse_json(host.fedflock("status", *access, "--json").stdout)["runs"] == []

    del credentials["certificate"]
    (state / "credentials").write_text(json.dumps(credentials))
    for client in (["status"], ["worker", *ONE_THREAD]):
        message = error_line(host.fedflock(*client, *access, status=2).stderr)
        assert_mentions(message, "certificate", host.ip)


@pytest.mark.parametrize(
    ("names", "authorities"),
    [
        ("DNS:lab.example", []),
        ("IP:127.0.0.1", []),
        ("DNS:*.lab.example", ["root"]),
        ("DNS:lab.example", ["root", "department"]),
    ],
)
def test_own_certificate(serve, certify, experiment, tmp_path, names, authorities):
    signer = None
    for name in authorities:
        certify(name, signer=signer)
        signer = name
    options = certify("own", names, signer)
    chain = "".join((tmp_path / f"{name}.crt").read_text() for name in ["own", *authorities[::-1]])
    (tmp_path / "own.crt").write_text(chain)
    server = serve(*options)
    server.add_workers(2)
    remote = server.submit(experiment, tmp_path / "remote")
    assert remote.model_bytes == run(experiment).model_bytes
    from_python = package.run(experiment, credentials=server.file, progress=False)
    assert from_python.summary["model_hash"] == remote.summary["model_hash"]
    with open_channel(server.address) as plain:
        code = outcome(call, plain, server.methods["Status"], f"Bearer {server.token}")
    assert code == grpc.StatusCode.UNAVAILABLE


def test_clients_refuse_a_server_with_another_certificate(serve, certify, experiment):
    server = serve(*certify("own"))
    other = server.changed_credentials(certificate=certify("other")[1].read_text())
    for client in (["status"], ["submit", experiment], ["worker", *ONE_THREAD]):
        done = fedflock(*client, "--credentials", other, status=2)
        assert_mentions(error_line(done.stderr), "certificate")
    assert server.status() == {"runs": [], "workers": []}


@pytest.mark.parametrize(
    ("certificate", "key", "says"),
    [
        ("own.crt", None, "--tls-key"),
        (None, "own.key", "--tls-cert"),
        ("own.crt", "missing.key", "missing.key"),
        ("own.crt", "signed.key", "key"),
        ("own.key", "own.crt", "certificate"),
        ("both.pem", "own.key", "private key"),
        ("signed.crt", "signed.key", "authorities"),
    ],
)
def test_unusable_certificate_is_refused(certify, tmp_path, certificate, key, says):
    certify("own")
    certify("signed", signer="own")
    secret = (tmp_path / "own.key").read_text()
    (tmp_path / "both.pem").write_text((tmp_path / "own.crt").read_text() + secret)
    files = {"--tls-cert": certificate, "--tls-key": key}
    options = [word for pair in files.items() if pair[1] for word in pair]
    command = ("coordinator", "--state", "state", "--listen", ANY_PORT, *options)
    done = fedflock(*command, status=2, cwd=tmp_path)
    assert_mentions(error_line(done.stderr), says)
    assert secret.splitlines()[1] not in done.stderr
    assert not (tmp_path / "state/credentials").exists()


def test_token_and_key_appear_in_no_output(serve, certify, experiment, tmp_path):
    options = certify("own")
    server = serve(*options)
    processes = [server.process, *server.add_workers(2)]
    texts = [server.submit(experiment, tmp_path / "out").stderr]
    fetch = ["fetch", 1, "--out"]
    commands = [["status"], ["status", 1], ["watch", 1], ["submit", experiment], ["cancel", 2]]
    for command in [*commands, [*fetch, tmp_path / "fetched"]]:
        done = fedflock(*command, *server.access, "--json")
        texts += [done.stdout, done.stderr]
    texts.append(fedflock("status", *server.access).stdout)
    cut_off = server.changed_credentials()
    cut_off.write_text(cut_off.read_text()[:-1])
    texts.append(fedflock("status", "--credentials", cut_off, status=2).stderr)
    cut_off.unlink()
    for process in processes:
        texts += [str(process.scrape()), Path(f"/proc/{process.popen.pid}/cmdline").read_text()]
    # The logs, the results and the state folder.
    files = {path for path in tmp_path.rglob("*") if path.is_file()} - {options[3]}
    texts += [path.read_text(errors="replace") for path in files - {server.file}]

    key = options[3].read_text().splitlines()[2]
    assert [text for text in texts if server.token in text or key in text] == []
    assert key not in server.file.read_text()


class Forger:
    """Runs an experiment that names every kind of file, then sends altered copies of it."""

    def __init__(self, server, folder):
        self.server = server
        self.folder = folder
        keys = {
            "topology": kind("file", path="edges.txt"),
            "churn": kind("trace", path="online.csv"),
            "start": "shared",
        }
        experiment = small_gossip(folder, 4, keys)
        (folder / "edges.txt").write_text("0 1\n1 2\n2 3\n")
        (folder / "online.csv").write_text("".join(f"{node},0,100\n" for node in range(4)))
        server.add_workers(1)
        self.honest = server.submit(experiment, folder / "honest")
        with contextlib.closing(sqlite3.connect(server.state / "runs/queue.sqlite")) as queue:
            ((self.stored,),) = queue.execute("SELECT submission FROM runs")

    def submission(self):
        message = message_factory.GetMessageClass(self.server.methods["Submit"].input_type)
        return message.FromString(self.stored)

    def submit(self, submission):
        return self.server.call("Submit", **json_format.MessageToDict(submission))[0].run

    def failure(self, submission):
        """Why it was refused, or else why its run failed."""
        try:
            number = self.submit(submission)
        except grpc.RpcError as error:
            return error.details()
        (*_, last) = self.server.call("Watch", run=number)
        assert self.server.status()["runs"][-1]["state"] == "failed"
        return last.events[-1].ended.detail

    def results(self, submission):
        number = self.submit(submission)
        out = self.folder / f"forged{number}"
        fedflock("watch", number, *self.server.access)
        fedflock("fetch", number, *self.server.access, "--out", out)
        return Run(out, "")


@pytest.fixture
def forger(serve, tmp_path):
    return Forger(serve(), tmp_path / "user")


def with_paths(submission, path):
    data, gossip = submission.experiment.data, submission.experiment.gossip
    data.train[:] = data.test[:] = [str(path)]
    data.train_labels = data.test_labels = str(path)
    submission.experiment.model.init = str(path)
    gossip.topology.file.path = gossip.churn.trace.path = str(path)
    return submission


@pytest.fixture
def fifo(tmp_path):
    """A path that nothing may open: a writer waits there for any reader."""
    path = tmp_path / "fifo"
    os.mkfifo(path)
    with subprocess.Popen(["sh", "-c", ": > fifo"], cwd=tmp_path) as writer:
        yield path
        opened = writer.poll() is not None
        writer.kill()
    assert not opened


def test_paths_in_a_submission_are_never_opened(forger, fifo, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text(CANARY)
    with socket.create_server(("127.0.0.1", 0)) as web:
        url = f"http://127.0.0.1:{web.getsockname()[1]}/train.npz"
        for path in (fifo, canary, url):
            result = forger.results(with_paths(forger.submission(), path))
            assert result.model_bytes == forger.honest.model_bytes
        assert select.select([web], [], [], 0)[0] == []
    assert canary.read_text() == CANARY
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert [path for path in files if CANARY.encode() in path.read_bytes()] == [canary]


def test_missing_blob_is_not_made_up_for_by_its_path(forger, fifo):
    for field in ("weights", "graph", "churn_trace", "store"):
        submission = with_paths(forger.submission(), fifo)
        submission.ClearField(field)
        assert_mentions(forger.failure(submission), "no blob")


def test_blob_hashes_cannot_name_other_files(forger, fifo):
    server = forger.server
    as_long_as_a_hash = "./" * 25 + "../credentials"
    for name in ("../credentials", as_long_as_a_hash, "../../../../credentials", str(fifo)):
        assert not server.call("HasBlob", hash=name)[0].present
        # With a run's number, the blob is a piece of its checkpoint.
        for number in (0, 1):
            code = outcome(server.call, "GetBlob", hash=name, run=number)
            assert code == grpc.StatusCode.NOT_FOUND
        for field in ("weights", "graph", "churn_trace", "train", "test", "index"):
            submission = forger.submission()
            setattr(submission if hasattr(submission, field) else submission.store, field, name)
            assert_mentions(forger.failure(submission), "no blob")
    assert json.loads(server.file.read_text()) == server.credentials
    assert forger.results(forger.submission()).model_bytes == forger.honest.model_bytes


def test_name_of_a_run_is_only_a_label(forger, tmp_path):
    submission = forger.submission()
    for name in ("../../escaped", str(tmp_path / "escaped"), "x" * 1000):
        submission.name = name
        assert forger.results(submission).model_bytes == forger.honest.model_bytes
        assert forger.server.status()["runs"][-1]["name"] == name
    assert list(tmp_path.rglob("escaped*")) == []
    for name in ("x" * 1001, "\x1b[2J"):
        submission.name = name
        assert outcome(forger.submit, submission) == grpc.StatusCode.INVALID_ARGUMENT


def test_second_coordinator_cannot_share_the_state_folder_or_the_port(serve, tmp_path):
    server = serve()
    (tmp_path / "link").symlink_to(server.state)
    for state, listen, says in (
        (server.state, ANY_PORT, "in use"),
        (tmp_path / "link", ANY_PORT, "in use"),
        (tmp_path / "second", server.address, server.address),
    ):
        done = fedflock("coordinator", "--state", state, "--listen", listen, status=2)
        assert_mentions(error_line(done.stderr), says)
    assert json.loads(server.file.read_text()) == server.credentials
    assert server.status()["runs"] == []
