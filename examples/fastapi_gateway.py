"""Devices on TCP and an HTTP API in one process. Needs `pip install fastapi uvicorn`.

Handlers run on the web app's own event loop, so both sides share `readings` with no locks.

    fastreactor send 127.0.0.1:9000 boiler=71.5
    curl http://127.0.0.1:8000/readings
"""

from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Query

import fastreactor

READING, COMMAND = 1, 2

server = fastreactor.Server()
readings = {}


@server.on(READING)
def record(conn, message):
    sensor, _, value = message.body.decode().partition("=")
    readings[sensor] = value
    conn.reply(message, b"ok")


@asynccontextmanager
async def lifespan(app):
    async with server:  # A port in use fails the app's start.
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/readings")
async def list_readings():
    return readings


@app.post("/commands", status_code=202)
async def command_every_device(text: Annotated[str, Query(max_length=1000)]):
    server.broadcast(text.encode(), id=COMMAND)


if __name__ == "__main__":
    server.listen(9000)
    uvicorn.run(app, port=8000)
