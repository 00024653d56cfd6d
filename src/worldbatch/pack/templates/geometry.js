// Boxes under an orthographic camera. A box is its corners `low` and `high`, each [x, y, z].

const AXES = [0, 1, 2];
const [X, Y, Z] = AXES;
const EXTENT = 1000; // every bin is scaled to this longest side
const EPSILON = 0.02; // above the rounding of the tables' six digits, and below what can be seen

const dot = (a, b) => a[X] * b[X] + a[Y] * b[Y] + a[Z] * b[Z];
const moved = (point, axis, to) => point.map((value, each) => (each === axis ? to : value));
const middle = (box) => AXES.map((axis) => (box.low[axis] + box.high[axis]) / 2);

class Camera {
  static oblique(quarterTurns) {
    return new Camera(1.05 + (quarterTurns * Math.PI) / 2, 0.55);
  }

  /** From above, as one stands who has the oblique view. */
  static overhead(quarterTurns) {
    return new Camera(((quarterTurns + 1) * Math.PI) / 2, Math.PI / 2);
  }

  constructor(azimuth, elevation) {
    const [cos, sin] = [Math.cos(azimuth), Math.sin(azimuth)];
    const [level, rise] = [Math.cos(elevation), Math.sin(elevation)];
    this.right = [-sin, cos, 0];
    this.down = [rise * cos, rise * sin, -level];
    this.back = [level * cos, level * sin, rise]; // towards the camera
    this.facing = AXES.filter((axis) => Math.abs(this.back[axis]) > EPSILON);
    this.isOverhead = this.facing.length === 1;
  }

  project(point) {
    return [dot(point, this.right), dot(point, this.down)];
  }

  /** Return the box's faces that look at the camera, or with `side` -1 those opposite. */
  faces(box, side = 1) {
    return this.facing.map((axis) => ({
      axis,
      corners: face(box, axis, side * this.back[axis] > 0 ? box.high : box.low),
    }));
  }

  /** Tell whether box `a` hides any of box `b`: the slab test, for `b` swept towards the camera. */
  hides(a, b) {
    let enter = 0;
    let leave = Infinity;
    for (const axis of AXES) {
      const from = a.low[axis] - b.high[axis] + EPSILON;
      const to = a.high[axis] - b.low[axis] - EPSILON;
      const speed = this.back[axis];
      if (Math.abs(speed) > EPSILON) {
        enter = Math.max(enter, (speed > 0 ? from : to) / speed);
        leave = Math.min(leave, (speed > 0 ? to : from) / speed);
      } else if (from > 0 || to < 0) {
        return false;
      }
    }
    return enter < leave;
  }
}

/** Return the corners of the face across `axis` that holds `corner`. */
function face(box, axis, corner) {
  const [u, v] = AXES.filter((each) => each !== axis);
  const low = moved(box.low, axis, corner[axis]);
  const high = moved(box.high, axis, corner[axis]);
  return [low, moved(low, u, high[u]), high, moved(low, v, high[v])];
}

/** Return a map from each box to those that it hides, by sweep and prune from left to right. */
function occlusions(boxes, camera) {
  const across = camera.right.map(Math.abs);
  const spans = boxes.map((box) => {
    const centre = dot(middle(box), camera.right);
    const half = (dot(box.high, across) - dot(box.low, across)) / 2;
    return { box, left: centre - half, right: centre + half };
  });
  spans.sort((a, b) => a.left - b.left);
  const hidden = new Map(boxes.map((box) => [box, []]));
  spans.forEach(({ box, right }, index) => {
    for (let next = index + 1; next < spans.length && spans[next].left < right; next++) {
      const other = spans[next].box;
      if (camera.hides(box, other)) hidden.get(box).push(other);
      else if (camera.hides(other, box)) hidden.get(other).push(box);
    }
  });
  return hidden;
}

/**
 * Sort boxes from back to front for the painter's algorithm, by depth-first search.
 *
 * Interlocked boxes can hide each other in a cycle, which no order draws right. `cuts` has the
 * pairs where the box behind comes later, so that the one in front must be cut out of it.
 */
function backToFront(boxes, camera) {
  const hidden = occlusions(boxes, camera);
  const sorted = new Set();
  const seen = new Set();
  const cuts = [];
  const stack = [...boxes];
  while (stack.length) {
    const box = stack[stack.length - 1];
    if (seen.has(box)) {
      sorted.add(stack.pop());
      continue;
    }
    seen.add(box);
    for (const behind of hidden.get(box)) {
      if (!seen.has(behind)) stack.push(behind);
      else if (!sorted.has(behind)) cuts.push({ front: box, behind });
    }
  }
  return { sorted: [...sorted], cuts };
}

/** Group boxes so that each lies one layer above the highest beneath it. */
function layersOf(boxes) {
  const hidden = occlusions(boxes, Camera.overhead(0));
  const layerOf = new Map();
  const layers = [];
  for (const box of [...boxes].sort((a, b) => a.low[Z] - b.low[Z])) {
    const layer = hidden.get(box).reduce((top, each) => Math.max(top, layerOf.get(each) + 1), 0);
    layerOf.set(box, layer);
    (layers[layer] ??= []).push(box);
  }
  return layers;
}

/** Return the boxes that a box rests on, whose tops lie up to `tolerance` beneath it. */
function supportsOf(box, boxes, tolerance) {
  const above = Camera.overhead(0);
  const touches = (other) => box.low[Z] - other.high[Z] < tolerance + EPSILON;
  return boxes.filter((other) => other !== box && touches(other) && above.hides(box, other));
}
