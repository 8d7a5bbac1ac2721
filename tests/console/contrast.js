// Lists what falls short of WCAG AA: text below 4.5 to 1, and marks and fields' borders below 3 to 1.
() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const blended = (colours) => {
    for (const colour of ["white", ...colours]) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
  };
  const luminance = (rgb) => rgb
    .map((part) => (part / 255 <= 0.04045 ? part / 255 / 12.92 : ((part / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0);
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []);

  const faults = new Set();
  let checked = 0;
  function check(what, colour, element, least) {
    const [dark, light] = [behind(element), [...behind(element), colour]].map((all) => luminance(blended(all))).sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    if (!colour || ratio < least) faults.add(`${what}: ${ratio.toFixed(2)}`);
    checked++;
  }

  for (const element of document.querySelectorAll("body *")) {
    if (!element.getClientRects().length || element.matches(":disabled, [aria-disabled=true]")) continue;
    const [style, name] = [getComputedStyle(element), `${element.tagName}.${element.getAttribute("class")}`];
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (hasText || element.matches("input, select")) check(name, style.color, element, 4.5);
    if (element.matches("input[placeholder]")) check(name, getComputedStyle(element, "::placeholder").color, element, 4.5);
    if (element.matches("input:not([type=checkbox], [type=radio]), select")) check(name, style.borderTopColor, element, 3);
  }
  const card = document.querySelector(".card");
  const marks = "line other bad band-edge collected gap waiting held late stale revised partial estimate accent";
  for (const mark of marks.split(" ")) check(mark, getComputedStyle(card).getPropertyValue(`--${mark}`), card, 3);
  return { faults: [...faults], checked };
}
