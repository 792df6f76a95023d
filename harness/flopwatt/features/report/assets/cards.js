"use strict";
// Picks the cards. The page judges nothing: it holds one for every choice of machine and branch.

// The wins of further targets are only added up.
const MOST_WINNERS = 6;

const answer = document.getElementById("answer");
const cards = new Map([...document.querySelectorAll("article")].map((card, i) => [card, report.cards[i]]));

function cardFits(card) {
  const isChosen = ([machine, branch]) => machine === (chosen.machine ?? "") && branch === (chosen.branch ?? "");
  const { choices, targets } = cards.get(card);
  return choices.some(isChosen) && targets.some((target) => passes({ ...card.dataset, target }));
}

// A chosen target keeps its verdict, and the first place stays as what that verdict is against.
function fitCards(shown) {
  answer.querySelector(".cards").classList.add("fitted");
  const rankings = shown.flatMap((card) => [...card.querySelectorAll(".ranking")]);
  for (const ranking of rankings) {
    const places = [...ranking.querySelectorAll("li")], rest = ranking.querySelector("details");
    places.forEach((place, i) => (place.hidden = i > 0 && !passes(place.dataset)));
    ranking.hidden = !places.some((place) => passes(place.dataset));
    if (rest) rest.open = rest.querySelector("summary").hidden = "target" in chosen;
  }
  const byHeading = Map.groupBy(rankings.filter((each) => !each.hidden), (each) => each.querySelector("h4").textContent);
  document.getElementById("wins").replaceChildren(...[...byHeading].flatMap(wins));
}

// A line such as `Fastest, of 16 cases: torch:cpu 9, jax:cpu 3, undecided 4`. A case with one target has no winner.
function wins([heading, rankings]) {
  const firsts = rankings.map((ranking) => ranking.querySelector("li")).filter((first) => first.nextSibling);
  if (firsts.length < 2) return [];
  const sure = firsts.filter((first) => first.matches(".fastest"));
  const winners = [...Map.groupBy(sure, (first) => report.targets[first.dataset.target])].sort((a, b) => b[1].length - a[1].length);
  const number = (found) => element("b", {}, found.length.toLocaleString("en"));
  const parts = winners.slice(0, MOST_WINNERS).map(([{ name, colour }, won]) =>
    [element("i", { style: `background: ${colour}` }), `${name} `, number(won)]);
  const others = winners.slice(MOST_WINNERS).flatMap(([, won]) => won), open = firsts.filter((first) => !first.matches(".fastest"));
  if (others.length) parts.push(["other targets ", number(others)]);
  if (open.length) parts.push(["undecided ", number(open)]);
  const spans = parts.flatMap((part) => [" ", element("span", {}, ...part)]);
  return [element("p", {}, `${heading}, of ${firsts.length.toLocaleString("en")} cases:`, ...spans)];
}

// Says so where the filters leave nothing, or no card.
function explainGaps(anyResult) {
  const noCard = answer?.hidden;
  const crowded = medians.has(chosen.machine) && noCard;
  document.getElementById("crowded").hidden = !crowded;
  document.getElementById("nothing").hidden = anyResult || crowded;
  if (!answer) return;
  const unexplained = noCard && anyResult && !crowded;
  answer.querySelector(".empty").hidden = !unexplained;
  if (unexplained) answer.hidden = false;
}

document.querySelector("#crowded button").addEventListener("click", () => {
  choose({ ...chosen, machine: medians.get(chosen.machine) });
});
