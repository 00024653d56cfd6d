"""Writes small OpenDRIVE files."""

import math


def tag(name, /, *children, **attributes):
    listed = "".join(f' {key.rstrip("_")}="{value}"' for key, value in attributes.items())
    return f"<{name}{listed}>{''.join(children)}</{name}>\n"


def cubic(name, a=0, b=0, c=0, d=0, at=0):
    start = "sOffset" if name in ("width", "border") else "s"
    return tag(name, **{start: at}, a=a, b=b, c=c, d=d)


def geometry(shape="<line/>", length=100, s=0, x=0, y=0, hdg=0):
    return tag("geometry", shape, s=s, x=x, y=y, hdg=hdg, length=length)


def lane(id, *children, width=4, type="driving", before=None, after=None, **attributes):
    links = {"predecessor": before, "successor": after}
    link = tag("link", *(tag(name, id=id) for name, id in links.items() if id))
    own = cubic("width", width) if width else ""
    return tag("lane", link, own, *children, id=id, type=type, **attributes)


def section(left=(), right=(), s=0, **attributes):
    sides = [tag(name, *lanes) for name, lanes in (("left", left), ("right", right)) if lanes]
    centre = tag("center", tag("lane", tag("roadMark", sOffset=0, type="solid"), id=0))
    return tag("laneSection", *sides, centre, s=s, **attributes)


TWO_WAY = section([lane(1)], [lane(-1)])


def road(*children, id=1, plan=None, lanes=TWO_WAY, length=100, junction=-1, **attributes):
    plan = tag("planView", plan or geometry(length=length))
    attributes |= {"id": id, "length": length, "junction": junction}
    return tag("road", plan, tag("lanes", lanes), *children, **attributes)


def link(name, id, contact=None):
    """Link to an end of a road, or without one to a junction."""
    kind = (
        {"elementType": "road", "contactPoint": contact} if contact else {"elementType": "junction"}
    )
    return tag("link", tag(name, elementId=id, **kind))


def signal(*children, id=1, type=206, s=90, t=-6, orientation="+", **attributes):
    attributes |= {"id": id, "type": type, "s": s, "t": t, "orientation": orientation}
    return tag("signals", tag("signal", *children, **attributes))


def document(*children, minor=6):
    return tag("OpenDRIVE", tag("header", revMajor=1, revMinor=minor), *children)


def crossroads(signals=lambda arm: "", extra="", rule="RHT"):
    """Return roads 0 to 3, which run 50 m inwards to junction 9, and the roads through it."""
    inward = -1 if rule == "RHT" else 1
    roads = []
    connections = []
    for arm in range(4):
        hdg = arm * math.pi / 2
        place = {"x": -60 * math.cos(hdg), "y": -60 * math.sin(hdg), "hdg": hdg}
        plan = geometry(length=50, **place)
        roads.append(
            road(link("successor", 9), signals(arm), id=arm, plan=plan, length=50, rule=rule)
        )
        place = {"x": -10 * math.cos(hdg), "y": -10 * math.sin(hdg), "hdg": hdg}
        for turn in -1, 0, 1:
            id = f"{arm}:{turn}"
            length = 5 * math.pi if turn else 20
            through = [lane(inward, before=inward, after=-inward)]
            roads.append(
                road(
                    link("predecessor", arm, "end"),
                    link("successor", (arm + 2 + turn) % 4, "end"),
                    id=id,
                    plan=geometry(tag("arc", curvature=turn / 10), length, **place),
                    lanes=section(right=through) if inward < 0 else section(left=through),
                    length=length,
                    junction=9,
                    rule=rule,
                )
            )
            lanes = tag("laneLink", from_=inward, to=inward)
            connections.append(
                tag("connection", lanes, incomingRoad=arm, connectingRoad=id, contactPoint="start")
            )
    return [*roads, tag("junction", *connections, extra, id=9)]


def param_poly3(p_range, scale=1):
    """A parabola from (0, 0) to (40, 8)."""
    zeros = dict.fromkeys(("aU", "cU", "dU", "aV", "bV", "dV"), 0)
    return tag("paramPoly3", bU=40 / scale, cV=8 / scale**2, pRange=p_range, **zeros)


EVERYTHING = document(
    *crossroads(
        lambda arm: signal(id=arm, type=(1000001, 1000001, 206, 205)[arm], s=48),
        tag("controller", id=5, sequence=1),
    ),
    tag("controller", tag("control", signalId=0), id=5),
    road(
        tag("type", tag("speed", max=30, unit="mph"), s=0, type="town"),
        tag("elevationProfile", cubic("elevation", 5, 0.1)),
        tag("lateralProfile", cubic("superelevation", 0.05)),
        tag("signals", tag("signalReference", tag("validity", fromLane=-1, toLane=-1), id=2, s=5)),
        id="bridge",
        length=40,
        plan=geometry(tag("spiral", curvStart=0, curvEnd=0.02), 40, x=-30, y=-20, hdg=1.5),
        lanes=cubic("laneOffset", 1, 0.01)
        + section([lane(1, type="sidewalk")], [lane(-1, after=-1), lane(-2, after=-2)])
        + section(right=[lane(-1), lane(-2, cubic("border", -7, 0.2), width=None)], s=20),
    ),
    road(id="a", length=41, plan=geometry(param_poly3("normalized"), 41, y=80)),
    road(id="b", length=20, plan=geometry(tag("poly3", a=0, b=0, c=0.01, d=0), 20, y=-80)),
)
