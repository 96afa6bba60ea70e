"""A chat server with login, rooms, heartbeats and a graceful stop. Talk to it with chat_client.py."""

import fastreactor

LOGIN, JOIN, SAY, PING = 1, 2, 3, 4
server = fastreactor.Server(idle_timeout=10, heartbeat=(20, fastreactor.TLV.encode(b"", id=PING)))
server.on_stopping(lambda: server.broadcast(b"* the server is stopping", id=SAY))


@server.on(LOGIN)
def login(conn, message):
    if conn.state or not message.body.isalnum() or len(message.body) > 32:
        conn.send(b"* log in once, with a name of up to 32 letters and digits", id=SAY)
        return conn.close()
    conn.idle_timeout = 60  # It had 10 s to log in. From now on, answering heartbeats is enough.
    enter(conn, message.body, server.group("lobby"))


@server.on(JOIN, SAY, PING)
def chat(conn, message):
    if not conn.state or len(message.body) > 60_000:
        return conn.close()
    name, room = conn.state
    if message.id == SAY:
        room.send(name + b": " + message.body, id=SAY)
    elif message.id == JOIN:
        room.discard(conn)  # Closing leaves rooms too, and a member that stops reading is closed.
        enter(conn, name, server.group(message.body.decode(errors="replace")))


def enter(conn, name, room):
    conn.state = name, room
    room.add(conn)
    room.send(b"* " + name + b" joined", id=SAY)


if __name__ == "__main__":
    server.listen(9000)
    server.run()
