"""Folders of small scene files, named as GPUDrive's are."""

from tests.drive.scene_files import make_document, make_object, make_road, write_scene


def street(cars, speed=10.0):
    """Cars with the ids 10, 11, ... follow each other 12 m apart, past one that is parked.

    The last of them is the self-driving car, and so has GPUDrive's first slot.
    """
    parked = make_object((40.0, 12.0), speed=0.0, id=99)
    moving = [make_object((-12.0 * car, 0.0), speed=speed, id=10 + car) for car in range(cars)]
    roads = [
        make_road("lane", [(x, 0) for x in range(-60, 121, 20)]),
        make_road("road_edge", [(x, -4) for x in range(-60, 121, 20)]),
    ]
    return make_document([parked, *moving], roads) | {"scenario_id": f"{cars} cars"}


def folder_of(path, *documents):
    for number, document in enumerate(documents):
        write_scene(path / f"tfrecord-{number}.json", document)
    return path
