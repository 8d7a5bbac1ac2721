// Reads out the cell of a strip that a mouse, a finger or the keyboard is on.
"use strict";

{
  const cellsOf = (strip) => [...strip.querySelectorAll("g")];

  function readOut(strip, cell) {
    strip.querySelector(".current")?.classList.remove("current");
    cell.classList.add("current");
    strip.querySelector(".readout").textContent = cell.textContent;
  }

  for (const type of ["pointerover", "pointermove"]) {
    document.addEventListener(type, ({ target, clientX, clientY }) => {
      if (!target.closest?.(".strip svg")) return;
      // A finger's events go to where it came down, so look at where it is now.
      const cell = document.elementFromPoint(clientX, clientY)?.closest(".strip g");
      if (cell) readOut(cell.closest(".strip"), cell);
    });
  }

  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(".strip:focus-visible")) readOut(target, target.querySelector(".current") ?? cellsOf(target).at(-1));
  });

  document.addEventListener("keydown", (event) => {
    const strip = event.target;
    if (!strip.matches(".strip")) return;
    const cells = cellsOf(strip);
    const place = placeAfter(event, cells.indexOf(strip.querySelector(".current")), 0, cells.length - 1);
    if (place !== undefined) readOut(strip, cells[place]);
  });
}
