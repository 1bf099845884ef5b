// Sorts the table of layers by the heading that is selected. Empty cells go last either way.
for (const head of document.querySelectorAll("#layers th")) {
  head.addEventListener("click", () => {
    const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const compare = (a, b) => {
      if (!a.textContent || !b.textContent) return Number(!a.textContent) - Number(!b.textContent);
      if (a.dataset.value && b.dataset.value) return sign * (a.dataset.value - b.dataset.value);
      return sign * a.textContent.localeCompare(b.textContent, "en", {numeric: true});
    };
    const body = head.closest("table").tBodies[0];
    const column = head.cellIndex;
    for (const row of [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column]))) body.append(row);
  });
}
