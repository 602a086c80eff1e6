"use strict";
// Names and paths reach the page only through textContent, title and value, never as markup.
const PAGE_SIZE = 60;
const STORAGE_DELAY_MILLISECONDS = 100;
const ALL = null;
const UNASSIGNED = -1;

const select = (selector, parent = document) => parent.querySelector(selector);
const data = JSON.parse(select("#data").textContent);
select("#data").remove();

// `reviews` maps an item's index to the class index that the reviewer gave it.
let reviews = new Map();
let classes = data.classes;
const undoStack = [];
let filter = ALL;
let visible = [];
let position = 0;
let isSaved = true;

function readStoredState() {
  try {
    return JSON.parse(localStorage.getItem(data.id));
  } catch {
    return null; // Storage can be disabled. The page then warns before it is closed.
  }
}

function startReview() {
  const stored = readStoredState();
  classes = stored?.classes ?? classes;
  reviews = new Map(stored?.reviews);
  addEventListener("keydown", handleKey);
  setFilter(ALL);
}

function writeStoredState() {
  isSaved = false;
  try {
    localStorage.setItem(data.id, JSON.stringify({ classes, reviews: [...reviews] }));
  } catch {}
}

const getLabel = (index) => reviews.get(index) ?? data.items[index].label;
const getClassName = (label) => classes[label] ?? data.unassigned;
const getPageStart = () => position - (position % PAGE_SIZE);
const getPageItems = () => visible.slice(getPageStart(), getPageStart() + PAGE_SIZE);
const cloneTemplate = (id) => select(id).content.firstElementChild.cloneNode(true);

function setFilter(label) {
  filter = label;
  visible = [...data.items.keys()].filter((index) => label === ALL || getLabel(index) === label);
  setPosition(0);
}

function setPosition(target) {
  position = Math.max(0, Math.min(target, visible.length - 1));
  renderClasses();
  renderCards();
  select("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

// Takes pairs of an item's index and a class index. Undefined or UNASSIGNED removes the review.
function applyReviews(pairs) {
  for (const [index, label] of pairs) {
    if (label >= 0) reviews.set(index, label);
    else reviews.delete(index);
  }
  writeStoredState();
}

function recordReviews(pairs, nextPosition) {
  undoStack.push({ pairs: pairs.map(([index]) => [index, reviews.get(index)]), position });
  applyReviews(pairs);
  setPosition(nextPosition);
}

function assignClass(label, target = position) {
  if (target < visible.length) recordReviews([[visible[target], label]], target + (label >= 0));
}

function undoReview() {
  const step = undoStack.pop();
  if (!step) return;
  applyReviews(step.pairs);
  setPosition(step.position);
}

function renderClasses() {
  const counts = new Map([[ALL, data.items.length]]);
  for (const label of [...data.items.keys()].map(getLabel)) {
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const labels = [ALL, ...(counts.has(UNASSIGNED) ? [UNASSIGNED] : []), ...classes.keys()];
  select("#classes").replaceChildren(...labels.map((label) => createClassRow(label, counts)));
  select("#class-names").replaceChildren(...classes.map((name) => new Option(name, name)));
  const correctedCount = [...reviews].filter(([i, label]) => label !== data.items[i].label).length;
  select("#status").textContent =
    `${data.items.length.toLocaleString("en")} photos, least sure first · ` +
    `${reviews.size - correctedCount} confirmed · ${correctedCount} corrected`;
  select("#save").disabled = reviews.size === 0;
}

function createClassRow(label, counts) {
  const row = cloneTemplate("#class-template");
  const [filterButton, assignButton] = row.children;
  const name = label === ALL ? "All classes" : getClassName(label);
  select(".name", row).textContent = filterButton.title = name;
  select(".count", row).textContent = counts.get(label) ?? 0;
  filterButton.setAttribute("aria-pressed", label === filter);
  filterButton.onclick = () => setFilter(label);
  assignButton.textContent = label < 9 ? label + 1 : "set";
  assignButton.onclick = () => assignClass(label);
  if (label === ALL || label === UNASSIGNED) assignButton.style.visibility = "hidden";
  return row;
}

function renderCards() {
  const start = getPageStart();
  const cards = getPageItems().map((index, offset) => createCard(index, start + offset));
  select("#cards").replaceChildren(...cards);
  select("#page").textContent =
    `${Math.min(start + 1, visible.length)} to ${start + cards.length} of ${visible.length}`;
  select("#previous").disabled = start === 0;
  select("#next").disabled = start + PAGE_SIZE >= visible.length;
}

function createCard(index, cardPosition) {
  const item = data.items[index];
  const card = cloneTemplate("#card-template");
  const state = reviews.get(index) === item.label ? "confirmed" : "corrected";
  const percent = item.confidence === null ? "" : `${Math.round(100 * item.confidence)}%`;
  showImage(select(".photo", card), item.image);
  if (item.nearest === null) select("figure", card).remove();
  else showImage(select(".nearest", card), item.nearest);
  if (reviews.has(index)) card.classList.add(state);
  select(".label", card).textContent = getClassName(getLabel(index));
  select(".confidence", card).textContent = reviews.has(index) ? state : percent;
  select(".path", card).textContent = data.paths[item.image];
  for (const label of item.guesses) {
    const button = select(".guesses", card).appendChild(document.createElement("button"));
    button.className = "name";
    button.textContent = button.title = classes[label];
    button.onclick = (event) => {
      event.stopPropagation();
      assignClass(label, cardPosition);
    };
  }
  card.setAttribute("aria-current", cardPosition === position);
  card.onclick = () => setPosition(cardPosition);
  return card;
}

function showImage(element, image) {
  element.src = `data:image/jpeg;base64,${data.thumbnails[image]}`;
  element.title = data.paths[image];
}

// As fscli writes CSV: text that a spreadsheet would run as a formula gets an apostrophe.
function formatCell(text) {
  return `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

function saveCorrections() {
  const rows = [...reviews].map(([i, label]) => `${data.items[i].cell},${formatCell(classes[label])}`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffpath,label\n", rows.join("\n"), "\n"]));
  link.download = "corrections.csv";
  link.click();
  isSaved = true;
}

function handleKey(event) {
  const getColumnCount = () => getComputedStyle(select("#cards")).gridTemplateColumns.split(" ").length;
  const actions = {
    ArrowLeft: () => setPosition(position - 1),
    ArrowRight: () => setPosition(position + 1),
    ArrowUp: () => setPosition(position - getColumnCount()),
    ArrowDown: () => setPosition(position + getColumnCount()),
    Enter: () => visible.length && assignClass(getLabel(visible[position])),
    Backspace: () => assignClass(UNASSIGNED),
    z: undoReview,
    "/": () => select("#class-name").focus(),
  };
  classes.slice(0, 9).forEach((_, label) => (actions[label + 1] = () => assignClass(label)));
  const isForControl = event.target.matches(event.key === "Enter" ? "input, button" : "input");
  if (isForControl || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

select("#class-name").onkeydown = (event) => {
  const name = event.target.value.trim().normalize();
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  event.target.value = "";
  event.target.blur();
  if (event.key === "Escape" || !name || name === data.unassigned) return;
  if (!classes.includes(name)) classes.push(name);
  assignClass(classes.indexOf(name));
};
select("#confirm-page").onclick = () =>
  recordReviews(getPageItems().map((index) => [index, getLabel(index)]), getPageStart() + PAGE_SIZE);
select("#previous").onclick = () => setPosition(getPageStart() - PAGE_SIZE);
select("#next").onclick = () => setPosition(getPageStart() + PAGE_SIZE);
select("#save").onclick = saveCorrections;
// After a mouse click, Enter confirms the selected photo instead of pressing the button again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
// While a file: page is loading, Chromium can hand it an empty, temporary localStorage.
addEventListener("load", () => setTimeout(startReview, STORAGE_DELAY_MILLISECONDS));
