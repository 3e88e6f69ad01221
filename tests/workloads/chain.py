"""python3 chain.py WORK MILLISECONDS does one kind of work below main;outer;middle."""
import asyncio
import mmap
import os
import sys
import threading
import time
import zlib


def inner(total=0):
    for i in range(20000):
        total = (total * 31 + i) % 1000003  # The hot line.
    return total


def produce():
    yield inner()


async def awaited():
    return inner()


async def awaiting():
    for _ in range(50):
        await awaited()


def in_thread():
    for _ in range(50):
        inner()


def threads():
    started = [threading.Thread(target=in_thread) for _ in range(3)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def touch():
    with mmap.mmap(-1, 40 << 20) as memory:
        memory.find(b"x")


def compress(data=bytes(1 << 20)):
    zlib.compress(data)


def fork():
    if os.fork() == 0:
        for _ in range(50):
            inner()
        os._exit(0)
    os.wait()


def nap():
    time.sleep(0.005)


def sleep():
    time.sleep(99)


def middle(work):
    if work == "spin":
        inner()
    elif work == "generator":
        list(produce())
    elif work == "coroutine":
        asyncio.run(awaiting())
    else:
        globals()[work]()


def outer(work):
    middle(work)


def main(work, milliseconds):
    open("ready", "w").close()
    until = time.monotonic() + milliseconds / 1000
    while time.monotonic() < until:
        outer(work)


main(sys.argv[1], int(sys.argv[2]))
