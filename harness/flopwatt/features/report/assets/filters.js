"use strict";
// The filters. The address holds them, as in `#latency?workload=gemm&branch=main`.
// They follow the `#` because a signed link to a bucket stops working if its query changes.

const controls = [...document.querySelectorAll("#filters [name]")];
// The value of each filter that is set, by its name.
let chosen = {};

// For each machine that is one of many alike, the choice that shows their median.
const medians = new Map(Object.entries(report.medians));

// `facts` has a value for each filter that applies. The other filters let it pass.
function passes(facts) {
  const named = { ...facts, target: report.targets[facts.target]?.name };
  return Object.entries(chosen).every(([name, value]) => (named[name] ?? value) === value);
}

// A row passes if any of its machines does. Their median stands for them all, so it hides no fault.
function rowPasses(facts) {
  const own = report.machine_lists[facts.machines] ?? [facts.machine];
  return own.some((name) => passes({ ...facts, machine: medians.get(name) === chosen.machine ? null : name }));
}

function address(section, filters) {
  const query = String(new URLSearchParams(filters));
  return `#${section}${query && `?${query}`}`;
}

function showChosen() {
  for (const control of controls) {
    const value = chosen[control.name] ?? "";
    control.value = value;
    // A link may have been made for an earlier report, which had other values.
    if (control.value !== value) control.add(new Option(value, value, false, true));
    if (value) control.closest("label").hidden = false;
  }
  const words = Object.entries(chosen).map((pair) => pair.join(" ")).join(", ");
  document.querySelector("#chosen span").textContent = words;
  document.getElementById("chosen").hidden = !words;
  for (const link of document.querySelectorAll("nav a")) link.href = address(link.dataset.section, chosen);
}

// Unlike a change of `location.hash`, this leaves the page where it is scrolled to.
function choose(filters) {
  history.pushState("visited", "", address("", filters));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

// Calls `changed` at once, and whenever the address has other filters.
function followAddress(changed) {
  let shown;
  function follow() {
    const [, section, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
    const given = new URLSearchParams(query);
    chosen = Object.fromEntries(controls.map(({ name }) => [name, given.get(name)]).filter(([, value]) => value));
    showChosen();
    if (shown !== address("", chosen)) changed();
    shown = address("", chosen);
    // The browser itself puts a visited address back where it was scrolled to.
    if (!history.state) goTo(section);
    history.replaceState("visited", "");
  }
  document.getElementById("filters").addEventListener("change", () => {
    choose(controls.filter(({ value }) => value).map(({ name, value }) => [name, value]));
  });
  document.querySelector("#chosen button").addEventListener("click", () => choose({}));
  // A link to the address that is already open causes no `hashchange`.
  document.querySelector("nav").addEventListener("click", ({ target }) => {
    if (target.href === location.href) goTo(target.dataset.section);
  });
  addEventListener("hashchange", follow);
  follow();
}

function goTo(name) {
  const section = document.getElementById(name);
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}
