"use strict";
// Picks the cards. The page judges nothing: it holds one for every choice of target, machine and branch.

const cards = new Map([...document.querySelectorAll("article")].map((card, i) => [card, report.cards[i]]));

function cardFits(card) {
  const isChosen = ([target, machine, branch]) =>
    report.targets[target]?.name === chosen.target &&
    machine === (chosen.machine ?? "") && branch === (chosen.branch ?? "");
  return passes(card.dataset) && cards.get(card).some(isChosen);
}

// Says so where the filters leave nothing, or no card.
function explainGaps(anyResult) {
  const answer = document.getElementById("answer"), noCard = answer?.hidden;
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
