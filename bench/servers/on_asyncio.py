"""The peers that are asyncio loops: asyncio, uvloop and zuvloop.

Words: `aiofastnet` (its transports on that loop), `batched`, `buffered`, `thread`, `streams`, `chat`,
`workers` (two processes on one port) and `redis`.
"""

import asyncio
import importlib
import os
from collections.abc import Callable
from typing import Any

from bench.servers import BACKLOG, Options, begin, chat, protocols


def choose_protocol(options: Options) -> Callable[[], asyncio.BaseProtocol]:
    batched = "batched" in options.words
    if "chat" in options.words:
        return chat.Member
    if "buffered" in options.words:
        return {"tlv": protocols.Buffered, "tlv32": protocols.Buffered32}[options.format]
    if "thread" in options.words:
        threaded = protocols.ThreadedBatched if batched else protocols.Threaded
        threaded.start_logic_thread()
        return threaded
    if options.format != "tlv":
        from bench.servers.parsers import PARSERS

        return PARSERS[options.format]
    return protocols.Batched if batched else protocols.Plain


async def serve(options: Options) -> None:
    loop = asyncio.get_running_loop()
    if "aiofastnet" in options.words:
        importlib.import_module("aiofastnet").patch_loop(loop)
    where: dict[str, Any] = {
        "host": "127.0.0.1",
        "port": options.port,
        "backlog": BACKLOG,
        "ssl": options.tls,
        "reuse_port": "workers" in options.words,
    }
    async with asyncio.TaskGroup() as tasks:
        if "chat" in options.words:
            await chat.open_room("batched" in options.words, options.backplane, tasks)
        if "streams" in options.words:
            server = await asyncio.start_server(protocols.stream, **where)
        else:
            server = await loop.create_server(choose_protocol(options), **where)
        await server.serve_forever()


if __name__ == "__main__":
    options = begin()
    if "workers" in options.words:
        os.fork()
    importlib.import_module(options.family).new_event_loop().run_until_complete(serve(options))
