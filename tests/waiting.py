import asyncio
import inspect


async def until(condition, timeout=30.0):
    """The first true value of `condition`, which may be async."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert asyncio.get_running_loop().time() < deadline, f"still {value!r} after {timeout} s"
        await asyncio.sleep(0.02)
