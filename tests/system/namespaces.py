"""Hosts on a private network, made of Linux namespaces. The machine's own network is untouched."""

import contextlib
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import threading

import pytest
from support import DEADLINE, PROGRAM, fedflock

TOOLS = ("unshare", "nsenter", "ip", "tc", "mount")


class Namespaces:
    """A network and a set of mounts, held by a process that ends when its input does."""

    def __init__(self, *unshare):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = (*unshare, "--net", "--mount", "sh", "-c", "echo; exec cat")
        self.holder = subprocess.Popen(holder, text=True, **pipes)
        if not self.holder.stdout.readline():
            pytest.skip(f"cannot make namespaces: {self.holder.communicate()[1]}")
        self.enter = ("nsenter", f"--target={self.holder.pid}", "--preserve-credentials")
        self.enter += ("--user", "--net", "--mount")

    def shell(self, *lines):
        script = " && ".join(lines)
        subprocess.run([*self.enter, "sh", "-c", script], check=True, timeout=DEADLINE)

    def close(self):
        self.holder.communicate(timeout=DEADLINE)


class Host:
    """It sees its own folder in place of the test's, and starts its commands there."""

    def __init__(self, network, number):
        self.network = network
        self.ip = f"192.0.2.{number}"
        self.port = f"port{number}"
        self.folder = network.folder / f"host{number}"
        self.folder.mkdir()
        self.spaces = Namespaces(*network.switch.enter, "unshare")
        network.callback(self.spaces.close)
        network.switch.shell(
            f"ip link add name {self.port} type veth peer name eth0 netns {self.spaces.holder.pid}",
            f"ip link set dev {self.port} master switch up",
        )
        self.spaces.shell(
            "ip link set dev lo up",
            f"ip address add {self.ip}/24 dev eth0",
            "ip link set dev eth0 up",
            shlex.join(["mount", "--bind", str(self.folder), str(network.folder)]),
        )
        home = ("env", f"--chdir={network.folder}", f"FEDFLOCK_CACHE={network.folder}/cache")
        self.program = network.folder / f"fedflock-on-host{number}"
        line = shlex.join([*self.spaces.enter, *home, str(PROGRAM)])
        self.program.write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        self.program.chmod(0o700)

    def fedflock(self, *args, **options):
        return fedflock(*args, executable=self.program, **options)

    def start(self, *args):
        process = self.network.start(*args, executable=self.program)
        self.network.callback(process.kill)
        return process


class Network(contextlib.ExitStack):
    """A switch. Its faults drop packets in silence: no host sees its link go down."""

    def __init__(self, folder, start):
        super().__init__()
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            pytest.skip(f"{', '.join(missing)} not found")
        self.folder = folder
        self.start = start
        self.hosts = []
        self.switch = Namespaces("unshare", "--user", "--map-root-user")
        self.callback(self.switch.close)
        try:
            self.switch.shell(
                "ip link add name switch up type bridge",
                "ip link add name spare type veth",
                "tc qdisc add dev spare root tbf rate 1mbit burst 4k latency 1s",
            )
        except subprocess.CalledProcessError:
            self.close()
            pytest.skip("the kernel lacks bridges, veth or tbf")

    def add_host(self):
        self.hosts.append(Host(self, len(self.hosts) + 1))
        return self.hosts[-1]

    @contextlib.contextmanager
    def _changed(self, hosts, change, undo):
        self.switch.shell(*(change.format(host.port) for host in hosts))
        yield
        self.switch.shell(*(undo.format(host.port) for host in hosts))

    def cut_off(self, host):
        return self._changed([host], "ip link set {} nomaster", "ip link set {} master switch")

    def cut_between(self, *hosts):
        """These hosts still reach all others."""
        isolated = "ip link set {} type bridge_slave isolated"
        return self._changed(hosts, f"{isolated} on", f"{isolated} off")

    def slowed(self, rate):
        """Limits what each host receives, to a rate such as `2mbit`."""
        limit = f"tc qdisc add dev {{}} root tbf rate {rate} burst 4k latency 1s"
        return self._changed(self.hosts, limit, "tc qdisc del dev {} root")

    @contextlib.contextmanager
    def tapped(self):
        """Yields a list that fills with the Ethernet frames on the switch."""
        frames = []
        done = threading.Event()

        def listen():
            while not done.is_set():
                with contextlib.suppress(TimeoutError):
                    frames.append(tap.recv(1 << 16))

        with self._open_tap() as tap:
            tap.settimeout(0.05)
            listener = threading.Thread(target=listen)
            listener.start()
            try:
                yield frames
            finally:
                done.set()
                listener.join()

    def _open_tap(self):
        """A socket belongs to the network where it was made, so a child makes it there."""
        child = (
            "from socket import *; tap = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));"
            "send_fds(socket(fileno=0), [b'.'], [tap.fileno()])"
        )
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.switch.enter, sys.executable, "-c", child]
            subprocess.run(command, stdin=theirs, check=True, timeout=DEADLINE)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def openings(frames):
    """The first data each way on each TCP connection, by its two addresses and two ports."""
    syn = 0x02
    starts, found = {}, {}
    for frame in frames:
        packet = frame[14:]
        if frame[12:14] != b"\x08\x00" or packet[9] != socket.IPPROTO_TCP:
            continue
        segment = packet[4 * (packet[0] & 15) : int.from_bytes(packet[2:4])]
        *ports, sequence, _, offset, flags = struct.unpack_from("!HHIIBB", segment)
        flow = (socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20]), *ports)
        if flags & syn:
            starts[flow] = (sequence + 1) % 2**32
        elif starts.get(flow) == sequence and (data := segment[4 * (offset >> 4) :]):
            found[flow] = data
    return found
