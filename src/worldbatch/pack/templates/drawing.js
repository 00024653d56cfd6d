// A bin as SVG. Its labels are HTML on top, so they keep their size and nothing clips them.

const AXIS_NAMES = ["x", "y", "z"];
const AXIS_OVERSHOOT = 0.07 * EXTENT;
const RING_RADIUS = 0.07; // of the drawing's longer side: a box that fits inside gets a ring

let clipCount = 0;

function addSvg(parent, tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

function addHtml(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

/** An empty bin with its axes, which replaces the content of `figure`. */
class Drawing {
  constructor(figure, bin, camera) {
    this.bin = bin;
    this.camera = camera;
    const shown = camera.isOverhead ? [X, Y] : AXES;
    const tips = shown.map((axis) => moved([0, 0, 0], axis, bin.reach.high[axis] + AXIS_OVERSHOOT));
    const corners = camera.faces(bin.reach).flatMap((each) => each.corners);
    this.bounds = this.boundsOf([...corners, ...tips]);

    const { left, top, width, height } = this.bounds;
    figure.replaceChildren();
    this.frame = addHtml(figure, "div", "drawing");
    this.frame.style.setProperty("--ratio", width / height);
    this.svg = addSvg(this.frame, "svg", { viewBox: [left, top, width, height].join(" ") });
    for (const { axis, corners } of camera.faces(bin, -1)) {
      addSvg(this.svg, "path", { class: axis === Z ? "floor" : "wall", d: this.polygon(corners) });
    }
    this.behind = addSvg(this.svg, "g");
    this.boxes = addSvg(this.svg, "g");
    this.inFront = addSvg(this.svg, "g");
    shown.forEach((axis, index) => this.addAxis(axis, tips[index]));
    if (bin.hasDoor) this.addDoor();
  }

  addDoor() {
    const { bin, camera } = this;
    const d = this.polygon(face(bin, X, bin.high));
    addSvg(camera.back[X] > -EPSILON ? this.inFront : this.behind, "path", { class: "door", d });
    // Where no box can be behind it: on the floor outside, or above the far end.
    const [y, z] = [bin.high[Y] / 2, camera.back[X] < -EPSILON ? bin.high[Z] : 0];
    this.addLabel([bin.reach.high[X] + AXIS_OVERSHOOT, y, z], "door", "door");
  }

  addAxis(axis, tip) {
    const isInFront = AXES.some((other) => other !== axis && this.camera.back[other] < EPSILON);
    const d = this.line([[0, 0, 0], tip]);
    const name = AXIS_NAMES[axis];
    addSvg(isInFront ? this.inFront : this.behind, "path", { class: `axis ${name}`, d });
    if (this.camera.hides(this.bin, { low: tip, high: tip })) {
      addSvg(this.inFront, "path", { class: `axis behind ${name}`, d }); // leads to its label
    }
    this.addLabel(tip, name, name);
  }

  addLabel(point, className, text) {
    const [x, y] = this.camera.project(point);
    const { left, top, width, height } = this.bounds;
    const label = addHtml(this.frame, "span", `label ${className}`, text);
    label.style.left = `${(100 * (x - left)) / width}%`;
    label.style.top = `${(100 * (y - top)) / height}%`;
  }

  addBox(parent, box) {
    const group = addSvg(parent, "g", { class: `box ${box.product}` });
    for (const { axis, corners } of this.camera.faces(box)) {
      addSvg(group, "path", { class: `face-${AXIS_NAMES[axis]}`, d: this.polygon(corners) });
    }
    return group;
  }

  boundsOf(points) {
    const projected = points.map((point) => this.camera.project(point));
    const [xs, ys] = [0, 1].map((index) => projected.map((point) => point[index]));
    const [left, top] = [Math.min(...xs), Math.min(...ys)];
    return { left, top, width: Math.max(...xs) - left, height: Math.max(...ys) - top };
  }

  line(points) {
    return `M${points.map((point) => this.camera.project(point).map((each) => each.toFixed(2)))}`;
  }

  polygon(corners) {
    return `${this.line(corners)}Z`;
  }

  outline(box) {
    return this.camera.faces(box).map((each) => this.polygon(each.corners)).join("");
  }
}

/** A bin at any step of its loading. */
class LoadingDrawing extends Drawing {
  constructor(figure, bin, camera) {
    super(figure, bin, camera);
    const { sorted, cuts } = backToFront(bin.boxes, camera);
    this.groups = new Map(sorted.map((box) => [box, this.addBox(this.boxes, box)]));
    this.cuts = cuts.map(({ front, behind }) => this.addCut(front, behind));
    this.addLabel(bin.centre, "centre", "");
    this.marks = this.frame.appendChild(this.svg.cloneNode()); // above the labels too
  }

  addCut(front, behind) {
    const id = `clip-${clipCount++}`;
    const everything = `M${-2 * EXTENT},${-2 * EXTENT}h${4 * EXTENT}v${4 * EXTENT}h${-4 * EXTENT}Z`;
    const clip = addSvg(this.svg, "clipPath", { id });
    addSvg(clip, "path", { d: everything + this.outline(front), "clip-rule": "evenodd" });
    const wrapper = addSvg(this.boxes, "g");
    this.groups.get(behind).replaceWith(wrapper);
    wrapper.append(this.groups.get(behind));
    return { front, wrapper, clipPath: `url(#${id})` };
  }

  /** Show the boxes before `current` and mark it, or without one show them all. */
  show(current) {
    const stateOf = (box) => {
      if (!current) return "placed";
      if (box.step >= current.step) return "waiting";
      return this.camera.hides(box, current) ? "ghost" : "placed";
    };
    for (const [box, group] of this.groups) {
      const state = stateOf(box);
      if (group.dataset.state !== state) group.dataset.state = state;
    }
    for (const { front, wrapper, clipPath } of this.cuts) {
      wrapper.style.clipPath = stateOf(front) === "placed" ? clipPath : "";
    }
    this.frame.classList.toggle("loading", Boolean(current));
    this.marks.replaceChildren();
    if (current) this.mark(current);
  }

  mark(box) {
    const corners = this.camera.faces(box).flatMap((each) => each.corners);
    const { width, height } = this.boundsOf(corners);
    const r = RING_RADIUS * Math.max(this.bounds.width, this.bounds.height);
    if (Math.hypot(width, height) < 1.5 * r) {
      const [cx, cy] = this.camera.project(middle(box));
      addSvg(this.marks, "circle", { class: "ring", cx, cy, r });
    }
    addSvg(this.marks, "path", { class: "halo", d: this.outline(box) });
    this.addBox(this.marks, box).classList.add("current");
    if (this.camera.isOverhead) this.markPosition(box.low);
  }

  markPosition(corner) {
    for (const axis of [X, Y]) {
      const d = this.line([moved(corner, axis, 0), corner]);
      addSvg(this.marks, "path", { class: `guide ${AXIS_NAMES[axis]}`, d });
    }
  }
}

/** One layer from above, with its step on each box. */
class LayerDrawing extends Drawing {
  constructor(figure, bin, layer) {
    super(figure, bin, Camera.overhead(0));
    const largestFont = Math.max(this.bounds.width, this.bounds.height) / 18;
    for (const box of layer) {
      this.addBox(this.boxes, box);
      const [x, y] = this.camera.project(middle(box));
      const size = Math.min(fontToFit(box), largestFont);
      addSvg(this.boxes, "text", { x, y, "font-size": size }).textContent = box.step;
    }
  }
}

/** Return the largest font in which a box's step fits on its top. */
function fontToFit(box) {
  const [length, width] = [X, Y].map((axis) => box.high[axis] - box.low[axis]);
  return Math.min((1.25 * length) / String(box.step).length, 0.85 * width);
}
