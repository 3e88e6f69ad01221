"""outer calls inner directly, and through C in a second thread."""
import threading


def inner(count):
    total = 0
    for i in range(count): total += i * i
    return total


def outer():
    inner(5_000_000)


def through_c():
    list(map(inner, [5_000_000]))


outer()
thread = threading.Thread(target=through_c)
thread.start()
thread.join()
