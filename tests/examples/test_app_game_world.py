from itertools import islice, pairwise

from example_apps import load_example

from fastreactor.testing import running, wait_until


def test_players_move_one_step_a_tick_and_vanish_when_they_leave():
    game = load_example("game_world")

    def snapshots(client):
        for message in client:
            positions = game.POSITION.iter_unpack(message.body[game.TICK.size :])
            yield game.TICK.unpack_from(message.body)[0], {player: (x, y) for player, x, y in positions}

    with running(game.server) as app:
        runner, watcher = app.connect(), app.connect()
        [runner_id], [watcher_id] = (game.PLAYER_ID.unpack(each.receive().body) for each in (runner, watcher))
        runner.send(game.DIRECTION.pack(100, -1), id=game.STEER)
        moving = ((tick, world) for tick, world in snapshots(watcher) if world[runner_id] != (500, 500))
        for (tick, world), (next_tick, next_world) in pairwise(islice(moving, 3)):
            x, y = world[runner_id]
            assert (next_tick, next_world) == (tick + 1, {runner_id: (x + 1, y - 1), watcher_id: (500, 500)})
        runner.close()
        wait_until(lambda: list(game.players) == [watcher_id])
