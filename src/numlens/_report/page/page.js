// The filters. Without them the page still shows everything.
"use strict";
(() => {
  const filters = document.getElementById("filters");
  if (!filters) return;
  const UNFOLD_UP_TO = 200;
  const [words, shown, fold] = ["words", "shown", "fold"].map((id) => document.getElementById(id));
  const cards = [...document.querySelectorAll(".verdict button")];
  const menus = [...filters.querySelectorAll("select")];
  const sections = [...document.querySelectorAll(".section")].map((node) => ({
    node,
    count: node.querySelector(".count"),
    diagnostics: [...node.querySelectorAll("article")].map((article) => ({ article, text: null })),
  }));
  const total = sections.reduce((sum, section) => sum + section.diagnostics.length, 0);
  let group = "";

  function matches(diagnostic, terms) {
    const data = diagnostic.article.dataset;
    if (group && data.group !== group) return false;
    // A diagnostic that has no value for a menu matches every choice in it.
    const fits = (menu) => !menu.value || !data[menu.name] || data[menu.name].includes(menu.value);
    if (!menus.every(fits)) return false;
    if (terms.length) diagnostic.text ??= diagnostic.article.textContent.toLowerCase();
    return terms.every((term) => diagnostic.text.includes(term));
  }

  function update() {
    const terms = words.value.toLowerCase().split(/\s+/).filter(Boolean);
    let visible = 0;
    for (const section of sections) {
      let count = 0;
      for (const diagnostic of section.diagnostics) {
        const hidden = !matches(diagnostic, terms);
        if (diagnostic.article.hidden !== hidden) diagnostic.article.hidden = hidden;
        count += !hidden;
      }
      section.node.hidden = count === 0;
      section.count.textContent = count;
      visible += count;
    }
    const [some, all] = [visible, total].map((number) => number.toLocaleString("en"));
    shown.textContent = `Showing ${some} of ${all}`;
    unfold(visible <= UNFOLD_UP_TO);
  }

  function unfold(open) {
    for (const section of sections) section.node.open = open;
    fold.value = open ? "" : "open";
    fold.textContent = open ? "Fold all" : "Unfold all";
  }

  for (const card of cards) {
    card.addEventListener("click", () => {
      group = group === card.value ? "" : card.value;
      for (const other of cards) other.setAttribute("aria-pressed", other.value === group);
      update();
    });
  }
  words.addEventListener("input", update);
  for (const menu of menus) menu.addEventListener("change", update);
  fold.addEventListener("click", () => unfold(Boolean(fold.value)));
  addEventListener("beforeprint", () => unfold(true));
  filters.hidden = false;
  update();
})();
