import inspect


class Awaited:
    """An async client that a test calls like a blocking one."""

    def __init__(self, runner, client):
        self.runner, self.client = runner, client

    def __getattr__(self, name):
        value = getattr(self.client, name)
        if inspect.iscoroutinefunction(value):
            return lambda *args, **keywords: self.runner.run(value(*args, **keywords))
        return value

    def __iter__(self):
        async def collect():
            return [message async for message in self.client]

        return iter(self.runner.run(collect()))
