// Steps through the bins' tables, and adds their pictures for printing.

const PLAY_INTERVAL = 700; // ms a step
const BOOKMARK_DELAY = 300; // ms: Safari refuses frequent changes of the address
const WIDE = 1.7; // a floor this many times as wide as deep goes beneath the other view
const LISTED_SUPPORTS = 6;
const PRINTED_FONT = 1 / 75; // of the paper's width: the least for a step in a layer

const byId = (id) => document.getElementById(id);
const sections = [...document.querySelectorAll(".bin")];

/** Return a bin and its boxes, read from its section and scaled to `EXTENT`. */
function readBin(section) {
  const { size, unit, tolerance, centre, hasDoor } = JSON.parse(section.dataset.bin);
  const scale = EXTENT / Math.max(...size);
  const scaled = (lengths) => lengths.map((length) => length * scale);
  const boxes = [...section.querySelectorAll(".steps tbody tr")].map((row, index) => {
    const cells = [...row.cells].slice(2).map((cell) => cell.textContent.trim());
    const [position, sides] = [cells.slice(0, 3), cells[3].split(" × ")];
    const low = scaled(position);
    const high = scaled(sides).map((side, axis) => low[axis] + side);
    return { row, step: index + 1, product: row.className, position, size: sides, low, high };
  });
  const bin = { low: [0, 0, 0], high: scaled(size), centre: scaled(centre), section, boxes };
  // Boxes may overhang.
  const reach = {
    low: AXES.map((axis) => Math.min(0, ...boxes.map((box) => box.low[axis]))),
    high: AXES.map((axis) => Math.max(bin.high[axis], ...boxes.map((box) => box.high[axis]))),
  };
  return { ...bin, reach, unit, hasDoor, tolerance: tolerance * scale };
}

const titleOf = (section) => section.querySelector("h2").textContent;

function describeSupports(box, bin) {
  const steps = supportsOf(box, bin.boxes, bin.tolerance).map((each) => each.step);
  if (!steps.length) return "On the floor";
  if (steps.length > LISTED_SUPPORTS) return `On ${steps.length} boxes`;
  return `On ${steps.length > 1 ? "boxes" : "box"} ${steps.join(", ")}`;
}

/** The step at hand. The one after a bin's last box shows it loaded. */
class Stage {
  index = -1; // of the bin
  step = 1;
  quarterTurns = 0;
  player = null;

  get box() {
    return this.bin.boxes[this.step - 1];
  }

  get lastStep() {
    return this.bin.boxes.length + 1;
  }

  get isAtEnd() {
    return this.index === sections.length - 1 && !this.box;
  }

  go(step, index = this.index) {
    this.bin?.section.querySelector("[aria-current]")?.removeAttribute("aria-current");
    if (index !== this.index) this.open(index);
    this.step = Math.min(Math.max(Math.round(step), 1), this.lastStep);
    this.box?.row.setAttribute("aria-current", "step");
    for (const drawing of this.drawings) drawing.show(this.box);
    byId("stage").classList.toggle("done", !this.box);
    if (this.box) this.describeBox();
    else this.describeLoad();
    this.setControls();
    this.revealRow();
    clearTimeout(this.bookmark);
    const address = `#bin-${this.index + 1}-step-${this.step}`;
    this.bookmark = setTimeout(() => history.replaceState(null, "", address), BOOKMARK_DELAY);
  }

  next() {
    if (this.box) this.go(this.step + 1);
    else if (!this.isAtEnd) this.go(1, this.index + 1);
  }

  previous() {
    if (this.step > 1) this.go(this.step - 1);
    else if (this.index > 0) this.go(Infinity, this.index - 1);
  }

  turn() {
    this.quarterTurns = (this.quarterTurns + 1) % 4;
    this.draw();
    this.go(this.step);
  }

  play() {
    const advance = () => {
      this.next();
      if (this.isAtEnd) this.pause();
    };
    if (this.isAtEnd) this.go(1, 0);
    this.player = setInterval(advance, PLAY_INTERVAL);
    byId("play").textContent = "Pause";
  }

  pause() {
    clearInterval(this.player);
    this.player = null;
    byId("play").textContent = "Play";
  }

  open(index) {
    this.bin?.section.classList.remove("open");
    this.index = index;
    this.bin = readBin(sections[index]);
    this.bin.section.classList.add("open");
    byId("lists").scrollTop = 0;
    this.draw();
  }

  draw() {
    const oblique = new LoadingDrawing(byId("oblique"), this.bin, Camera.oblique(this.quarterTurns));
    const plan = new LoadingDrawing(byId("plan"), this.bin, Camera.overhead(this.quarterTurns));
    addHtml(plan.frame, "span", "caption", "From above");
    byId("views").classList.toggle("wide", plan.bounds.width > WIDE * plan.bounds.height);
    this.drawings = [oblique, plan];
  }

  describeBox() {
    const { bin, box } = this;
    const notes = bin.section.querySelector(`.products .${box.product}`).lastElementChild;
    const parts = [describeSupports(box, bin), notes.textContent.trim()];
    byId("progress").textContent = `Box ${box.step} of ${bin.boxes.length}`;
    byId("name").className = `product ${box.product}`;
    byId("name").replaceChildren(...box.row.cells[1].cloneNode(true).childNodes);
    byId("notes").textContent = parts.filter(Boolean).join(" · ");
    byId("unit").textContent = bin.unit;
    for (const axis of AXES) {
      byId("position").cells[axis + 1].textContent = box.position[axis];
      byId("size").cells[axis + 1].textContent = box.size[axis];
    }
  }

  describeLoad() {
    const { section } = this.bin;
    byId("progress").textContent = titleOf(section);
    byId("name").className = "";
    byId("name").textContent = "Loaded";
    byId("notes").textContent = this.isAtEnd ? "That was the last bin." : "Another bin follows.";
    byId("facts").replaceChildren(section.querySelector(".steadiness").cloneNode(true));
  }

  setControls() {
    byId("bins").selectedIndex = this.index;
    Object.assign(byId("slider"), { max: this.lastStep, value: this.step });
    Object.assign(byId("step"), { max: this.bin.boxes.length, value: this.box?.step ?? "" });
    byId("previous").disabled = this.index === 0 && this.step === 1;
    byId("next").disabled = this.isAtEnd;
  }

  /** Only where the list scrolls beside the stage: beneath it, the stage would leave the screen. */
  revealRow() {
    const isBeside = getComputedStyle(byId("lists")).overflowY === "auto";
    if (isBeside && this.step > 1) this.box?.row.scrollIntoView({ block: "nearest" });
  }
}

function goToAddress(stage) {
  const [, bin, step] = location.hash.match(/^#bin-(\d+)-step-(\d+)$/) ?? [];
  if (sections[bin - 1]) stage.go(Number(step), bin - 1);
  else if (stage.index < 0) stage.go(1, 0);
}

function connect(stage) {
  // Whoever moves by hand wants the stage to stay there.
  const byHand = (move) => (event) => {
    stage.pause();
    move(event);
  };
  const next = byHand(() => stage.next());
  const previous = byHand(() => stage.previous());
  const turn = () => stage.turn();
  const play = () => (stage.player ? stage.pause() : stage.play());
  const goToValue = byHand(({ target }) => stage.go(target.valueAsNumber || stage.step));
  for (const [id, action] of Object.entries({ next, previous, turn, play })) {
    byId(id).addEventListener("click", action);
  }
  byId("slider").addEventListener("input", goToValue);
  byId("step").addEventListener("change", (event) => {
    goToValue(event);
    event.target.blur(); // gives the arrow keys back, and closes a phone's keyboard
  });
  byId("step").addEventListener("focus", byHand(({ target }) => target.select()));
  byId("bins").append(...sections.map((section) => new Option(titleOf(section))));
  byId("bins").addEventListener("change", byHand(({ target }) => stage.go(1, target.selectedIndex)));
  byId("lists").addEventListener("click", ({ target }) => {
    const row = target.closest(".steps tbody tr");
    if (!row) return;
    stage.pause();
    stage.go(row.sectionRowIndex + 1);
    scrollTo(0, 0);
  });
  addEventListener("hashchange", () => goToAddress(stage));

  const keys = {
    ArrowRight: next,
    ArrowLeft: previous,
    Home: byHand(() => stage.go(1)),
    End: byHand(() => stage.go(Infinity)),
    t: turn,
    p: play,
  };
  addEventListener("keydown", (event) => {
    const action = keys[event.key] ?? keys[event.key.toLowerCase()];
    const isShortcut = event.altKey || event.ctrlKey || event.metaKey;
    if (!action || isShortcut || event.target === byId("step")) return;
    event.preventDefault();
    action(event);
  });
}

function drawForPaper(section) {
  const bin = readBin(section);
  new LoadingDrawing(section.querySelector(".loaded"), bin, Camera.oblique(0)).show();
  const layers = section.querySelector(".layers");
  const smallestFont = Math.min(...bin.boxes.map(fontToFit)) / Math.max(bin.high[X], bin.high[Y]);
  const columns = Math.min(Math.max(Math.floor(smallestFont / PRINTED_FONT), 1), 3);
  layers.style.setProperty("--columns", columns);
  layersOf(bin.boxes).forEach((layer, index) => {
    const figure = addHtml(layers, "figure");
    new LayerDrawing(figure, bin, layer);
    addHtml(figure, "figcaption", "", `Layer ${index + 1} from above, by step`);
  });
}

byId("print").addEventListener("click", () => print());
addEventListener("beforeprint", () => sections.forEach(drawForPaper), { once: true });
if (sections.length) {
  const stage = new Stage();
  connect(stage);
  goToAddress(stage);
}
