"use strict";
const [list, rest, more, filter, words, outcome, count] =
  ["list", "rest", "more", "filter", "words", "outcome", "count"].map((id) => document.getElementById(id));
const step = list.children.length;
// Each case is a line of HTML whose text is already escaped.
const lines = [...list.children].map((row) => row.outerHTML)
  .concat(rest.textContent.split("\n").filter(Boolean));
rest.remove();
let texts, found = lines, shown = step, pending;

function tell() {
  const [some, all] = [Math.min(shown, found.length), found.length].map((n) => n.toLocaleString("en"));
  count.textContent = `${some} of ${all} shown`;
  more.hidden = shown >= found.length;
}

function showMore() {
  list.insertAdjacentHTML("beforeend", found.slice(shown, shown + step).join(""));
  shown += step;
  tell();
}

function search() {
  const wanted = words.value.toLowerCase().replaceAll("&", "&amp;").replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;").split(/\s+/).filter(Boolean);
  if (wanted.length) texts ??= lines.map((line) => line.replace(/<[^>]*>/g, " ").toLowerCase());
  const start = `<details class="${outcome.value}`;
  found = lines.filter((line, at) => line.startsWith(start) && wanted.every((word) => texts[at].includes(word)));
  list.textContent = "";
  shown = 0;
  showMore();
}

words.addEventListener("input", () => {
  clearTimeout(pending);
  pending = setTimeout(search, lines.length > step ? 200 : 0);
});
outcome.addEventListener("change", search);
more.addEventListener("click", showMore);
filter.hidden = false;
tell();
