"use strict";

function offerCopy(box) {
  const { name, exact } = box.dataset;
  const text = () => (exact ? JSON.parse(exact) : box.querySelector(".text").textContent);
  const status = box.querySelector("[role=status]");
  box.querySelector(".actions").hidden = false;
  box.querySelector(".copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(text());
      status.textContent = "Copied.";
    } catch {
      status.textContent = "The browser refused. Download it instead.";
    }
  };
  box.querySelector(".download").onclick = () => {
    const href = URL.createObjectURL(new Blob([text()], { type: "text/plain" }));
    Object.assign(document.createElement("a"), { href, download: `${name}.txt` }).click();
  };
}

// Shows the value of the dot nearest to a pointer or a finger, or of the one that keys move to.
function offerValues(chart) {
  const figure = chart.closest("figure");
  const caption = figure.querySelector("figcaption");
  const dots = [...chart.querySelectorAll(".dots:not(.merge) circle")];
  dots.sort((a, b) => a.cx.baseVal.value - b.cx.baseVal.value);
  let chosen = -1;

  function choose(place) {
    chosen = Math.max(0, Math.min(dots.length - 1, place));
    figure.querySelector(".chosen")?.classList.remove("chosen");
    dots[chosen].classList.add("chosen");
    caption.textContent = `${dots[chosen].textContent} ${dots[chosen].dataset.when}`;
  }

  chart.tabIndex = 0;
  chart.onpointerdown = chart.onpointermove = ({ clientX, clientY }) => {
    const toChart = dots[0].getScreenCTM().inverse();
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toChart);
    const distances = dots.map(({ cx, cy }) => Math.hypot(cx.baseVal.value - x, cy.baseVal.value - y));
    choose(distances.indexOf(Math.min(...distances)));
  };
  chart.onkeydown = (event) => {
    const places = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: dots.length };
    if (event.key in places) {
      event.preventDefault();
      choose(places[event.key]);
    }
  };
}

// A row whose key is NaN comes last, in either direction.
function sorted(rows, keyOf, isDescending) {
  const keyed = rows.map((row) => [keyOf(row), row]);
  const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0) * (isDescending ? -1 : 1);
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || compare(a, b));
  return keyed.map(([, row]) => row);
}

function offerOrders(examples) {
  const [menu, list] = ["select", ".rows"].map((each) => examples.querySelector(each));
  const rows = [...list.children];
  menu.hidden = false;
  menu.onchange = () => {
    const keyOf = (row) => Number(row.dataset[menu.value.replace("-", "")]);
    list.replaceChildren(...sorted(rows, keyOf, menu.value.startsWith("-")));
    list.scrollTop = 0;
  };
}

// Sorts and filters all of the page's calls, and lays out only so many of them at a time.
function offerCalls(section) {
  const part = (selector) => section.querySelector(selector);
  const [body, spare, more] = ["tbody", "template", ".more"].map(part);
  const filters = ["text", "model", "outcome"].map((name) => part(`[name=${name}]`));
  const [text, model, outcome] = filters;
  const headings = [...section.querySelectorAll("th")];
  const all = [...body.rows, ...spare.content.children];
  const atOnce = Number(spare.dataset.atOnce);
  const modelOf = (row) => row.querySelector("bdi").textContent;
  const outcomeOf = (row) => row.className;
  let inOrder = all;
  let matching = all;

  function show(count) {
    body.replaceChildren(...matching.slice(0, count));
    more.hidden = count >= matching.length;
    const cost = matching.reduce((sum, row) => sum + Number(row.lastChild.dataset.value), 0);
    const spell = (number, options) => number.toLocaleString("en-US", options);
    const dollars = spell(cost, { style: "currency", currency: "USD", maximumFractionDigits: 6 });
    const found = `${spell(matching.length)} of ${spell(all.length)} listed calls match`;
    part("[aria-live]").textContent = [
      matching.length < all.length ? `${found}${cost ? `, and cost ${dollars}` : ""}.` : "",
      more.hidden ? "" : `The first ${spell(count)} are shown.`,
    ].join(" ");
  }

  function filter() {
    const wanted = text.value.trim().toLowerCase();
    const has = (cell) => cell.textContent.toLowerCase().includes(wanted);
    matching = inOrder.filter(
      (row) =>
        [modelOf(row), ""].includes(model.value) &&
        [outcomeOf(row), ""].includes(outcome.value) &&
        [...row.cells].some(has),
    );
    show(atOnce);
    part(".rows").scrollTop = 0;
  }

  function sortBy(heading) {
    const keyOf = ({ cells: { [heading.cellIndex]: cell } }) =>
      "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent;
    const largestFirst = heading.cellIndex > 0 && typeof keyOf(all[0]) === "number";
    const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : largestFirst;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    heading.ariaSort = isDescending ? "descending" : "ascending";
    inOrder = sorted(all, keyOf, isDescending);
    filter();
  }

  for (const heading of headings) {
    const button = Object.assign(document.createElement("button"), { type: "button" });
    button.append(...heading.childNodes);
    button.onclick = () => sortBy(heading);
    heading.append(button);
  }
  for (const [menu, valueOf] of [[model, modelOf], [outcome, outcomeOf]]) {
    const values = [...new Set(all.map(valueOf))].filter(Boolean).sort();
    menu.append(...values.map((value) => new Option(value, value)));
  }
  for (const button of document.querySelectorAll(".find")) {
    button.hidden = false;
    button.onclick = () => {
      filters.forEach((each) => (each.value = button.dataset[each.name]));
      filter();
      section.scrollIntoView();
    };
  }
  filters.forEach((each) => (each.oninput = filter));
  more.onclick = () => show(body.rows.length + atOnce);
  part(".controls").hidden = false;
  sortBy(headings[0]);
}

document.querySelectorAll("#calls").forEach(offerCalls);
document.querySelectorAll("#valset, #testset").forEach(offerOrders);
document.querySelectorAll(".copyable").forEach(offerCopy);
document.querySelectorAll("figure svg").forEach(offerValues);
