import asyncio
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import threading
import urllib.request

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from agents.settings import InputError
from envs.worlds import fetch
from experiments import sequence_policy, serve
from experiments.policies import load_policy
from experiments.recipes.sequence.policy import Actor
from experiments.recipes.sequence.served import Served
from experiments.serving import server
from tests import robots
from tests.programs import ROOT, TINY_SEQUENCE, start

LIMIT = 100_000
# Passes each line's observations to the server, with a client for each arm.
OPENPI_CLIENT = """
import json, sys, numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

clients = [WebsocketClientPolicy("127.0.0.1", int(sys.argv[1])) for _ in range(int(sys.argv[2]))]
for line in sys.stdin:
    answers = []
    for client, seen in zip(clients, json.loads(line)):
        try:
            answer = client.infer(seen | {"image": np.uint8(seen["image"])})
            answers.append(answer["actions"].tolist())
        except RuntimeError as error:
            answers.append(str(error))
    print(json.dumps(answers), flush=True)
"""


@pytest.fixture(scope="module")
def address():
    served, loop = Served(robots.policy()), asyncio.new_event_loop()
    with server.reserved("127.0.0.1", 0) as listener:
        listener.listen()
        task = loop.create_task(server.run(listener, served.connect, served.metadata(), LIMIT))
        thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
    loop.close()


@pytest.fixture(scope="module")
def released_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ROOT / "tests/stored/format1_sweep_of_a_clone.zip", folder)
    return folder / "seed=1"


@contextlib.contextmanager
def client(address, **options):
    with connect(f"ws://{address}", proxy=None, open_timeout=None, **options) as connection:
        connection.metadata = msgpack.unpackb(connection.recv())
        yield connection


@contextlib.contextmanager
def command(run):
    """The address at which `experiments.serve` listens. It must end cleanly on Ctrl-C."""
    with start("serve", f"--run={run}", "--port=0") as process:
        try:
            listening = next((line for line in process.stdout if "Listening" in line), None)
            assert listening, process.stderr.read()
            yield listening.strip().rpartition("ws://")[2]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def packed(array):
    fields = {b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True} | fields


def ask(connection, message):
    """The actions, or the text of an error."""
    connection.send(msgpack.packb(message, default=packed) if type(message) is dict else message)
    if isinstance(answer := connection.recv(), str):
        return answer
    actions = msgpack.unpackb(answer)["actions"]
    return np.frombuffer(actions[b"data"], actions[b"dtype"]).reshape(actions[b"shape"])


SEEN = robots.observations(2)


def sent(time, robot):
    """Under the data set's own keys."""
    seen = {name: x[time, robot] for name, x in SEEN.items()}
    return {
        "observation/front": seen["image"],
        "observation": {"wrist": seen["image2"]},
        "joints": np.float64(seen["state"][:2]),
        "gripper": {b"__npgeneric__": True, b"data": seen["state"][2].item(), b"dtype": "<f4"},
        "embedding": seen["natural_language_embedding"],
    }


@pytest.fixture(scope="module")
def expected():
    actions = robots.expected_actions(SEEN)
    return np.concatenate([actions["stop"], actions["move"], actions["grip"][..., None]], axis=-1)


def test_each_connection_has_a_history_of_its_own_until_it_is_reset(address, expected):
    with client(address) as first, client(address) as second:
        for time in range(robots.STEPS):
            for robot, connection in enumerate((first, second)):
                actions = ask(connection, sent(time, robot) | {"reset": time == robots.STARTS[1]})
                np.testing.assert_allclose(actions, expected[time, robot], atol=1e-6)


def test_a_client_is_told_what_to_send(address):
    with client(address) as connection:
        assert connection.metadata == {
            "observation": {
                "observation/front": [12, 16, 3],
                "observation/wrist": [8, 8, 3],
                "joints": [2],
                "gripper": [1],
                "embedding": [4],
            },
            "action_fields": [["stop", 2], ["move", 2], ["grip", 1]],
            "action_chunk": 2,
            "window": 3,
            "step": 120,
            "max_message_bytes": LIMIT,
        }


def test_a_bad_message_is_answered_with_an_error_and_leaves_the_history(address, expected):
    good, zeros = sent(1, 0), packed(np.zeros(2))
    mistakes = [
        ("hello", "The message is text"),
        (b"\x81\xa1", "cannot be read"),
        (msgpack.packb([1]), "holds a list"),
        ({"joints": [0, 0]}, "has no observation/front, observation/wrist, gripper, embedding"),
        (good | {"observation/front": np.zeros((4, 4, 3))}, "must be [12, 16, 3]"),
        (good | {"joints": np.array([0, np.nan]), "reset": False}, "not finite"),
        (good | {"joints": zeros | {b"dtype": "|O"}}, "holds neither numbers nor text"),
        (good | {"joints": zeros | {b"shape": [3]}}, "cannot be read"),
        (good | {"joints": [0] * 5000}, "exceeds max_array_len"),
        (good | {"prompt": "go " * 6000}, "exceeds max_str_len"),
        (good | {"k" * 300: 0}, "has over 256 characters"),
        (good | {"reset": "no"}, "reset must be True or False"),
    ]
    with client(address) as connection:
        ask(connection, sent(0, 0))
        for message, error in mistakes:
            assert error in ask(connection, message)
        np.testing.assert_allclose(ask(connection, good), expected[1, 0], atol=1e-6)


def test_too_large_a_message_ends_only_its_own_connection(address, expected):
    with client(address) as large, client(address) as other:
        with pytest.raises(ConnectionClosedError, match=f"1009.*{LIMIT} bytes"):
            ask(large, bytes(LIMIT + 1))
        np.testing.assert_allclose(ask(other, sent(0, 1)), expected[0, 1], atol=1e-6)


def test_a_health_check_is_answered_and_a_web_page_is_refused(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/healthz") as response:
        assert response.read() == b"OK\n"
    with pytest.raises(InvalidStatus, match="403"), client(address, origin=f"http://{address}"):
        pass


def test_the_command_serves_a_released_run_on_loopback(released_run):
    released = np.load(released_run.parent / "expected.npz")
    with command(released_run) as address, client(address) as connection:
        assert address.startswith("127.0.0.1:")
        for images, logits in zip(released["observations"], released["logits"], strict=True):
            actions = ask(connection, {"image": images[0], "reset": True})
            assert actions.tolist() == [[logits[0, 0].argmax()]]


def test_a_port_in_use_and_a_limit_below_one_observation_are_refused(released_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use"):
            serve.main([f"--run={released_run}", f"--port={port}"])
    with pytest.raises(InputError, match=r"takes 0\.028. MB"):
        serve.main([f"--run={released_run}", "--port=0", "--max_message_megabytes=0.02"])


def test_a_run_of_another_program_is_refused(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format1_dqn_cartpole.zip", tmp_path)
    with pytest.raises(InputError, match="from dqn_cartpole, and only a run of sequence_policy"):
        serve.main([f"--run={tmp_path}", "--port=0"])


@pytest.mark.slow
@robots.needs_robot_python
def test_openpis_client_drives_the_fetch_arms_as_python_does(tmp_path):
    flags = "--task=fetch --demonstrations=8 --eval_episodes=0 --accuracy_steps=0".split()
    sequence_policy.main([*TINY_SEQUENCE, *flags, "--image_size=64", f"--workdir={tmp_path}"])
    policy, moves = load_policy(tmp_path), []
    actors = [Actor(policy, 1) for _ in range(fetch.ARMS)]
    embeddings = policy.embed(fetch.INSTRUCTIONS)

    def relayed(observations):
        print(json.dumps(observations), file=relay.stdin, flush=True)
        return json.loads(relay.stdout.readline())

    def act(images, told, first):
        prompts = [{"prompt": fetch.INSTRUCTIONS[each], "reset": first} for each in told]
        chunks = relayed([x | {"image": y.tolist()} for x, y in zip(prompts, images, strict=True)])
        for arm, actor in enumerate(actors):
            seen = {"image": images[[arm]], "natural_language_embedding": embeddings[told[[arm]]]}
            assert chunks[arm] == actor(seen, first)["world_vector"].tolist()
        moves.extend(chunks)
        return np.array(chunks)[:, 0]

    with command(tmp_path) as address:
        arguments = address.partition(":")[2], fetch.ARMS
        with robots.robot_python(OPENPI_CLIENT, *arguments, stdin=subprocess.PIPE) as relay:
            assert "has no prompt" in relayed([{"image": [0]}])[0]
            fetch.evaluate(act, scenes=4, seed=0)
    assert len(moves) == 80
    assert len(np.unique(moves, axis=0)) > 1
