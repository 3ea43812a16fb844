(() => {
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => document.querySelectorAll(selector);
  const data = JSON.parse(one("#along-data").textContent);
  const slider = one("#slider");
  const chart = one("#chart");

  // Points arrive as x, y, x, y, ... in tenths of a millimetre.
  const path = (tenths, end = "") => (tenths.length ? "M" + tenths.map((value) => value / 10).join(" ") + end : "");

  function show() {
    const s = slider.valueAsNumber;
    const marks = data.marks[s];
    one("#tiles").setAttribute("x", -((s % data.across) + 0.5) * data.side);
    one("#tiles").setAttribute("y", -(Math.floor(s / data.across) + 0.5) * data.side);
    one("#live path.longest").setAttribute("d", path(marks.slice(0, 4)));
    one("#live path.across").setAttribute("d", path(marks.slice(4, 8)));
    one("#live path.outline").setAttribute("d", path(marks.slice(8), "Z"));
    all("#live .letters text").forEach((text, side) => (text.textContent = data.letters[s][side]));
    all("#live-sizes > *").forEach((text, size) => (text.textContent = data.sizes[s][size]));
    one("#live-sizes").hidden = !marks.length;
    one("#live-s").textContent = s;
    one("#live-segment").textContent = data.segments[s];
    one("#live-note").textContent = (marks.length ? "" : "Withheld: ") + data.notes[s];
    one("#live-note").hidden = !data.notes[s];
    one("#cursor").setAttribute("transform", `translate(${s * data.step} 0)`);
    document.dispatchEvent(new CustomEvent("section", { detail: s }));
  }

  function moveTo(s) {
    slider.value = Math.round(s);
    show();
  }

  function follow(event) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    if (event.buttons === 1) moveTo(point.x / data.step);
  }

  slider.addEventListener("input", show);
  chart.addEventListener("pointerdown", follow);
  chart.addEventListener("pointermove", follow);
  document.addEventListener("click", (event) => {
    const s = Number(event.target.closest(".cut")?.dataset.s);
    if (!(s in data.marks)) return;
    moveTo(s);
    one(".along").scrollIntoView({ block: "nearest" });
  });
  show();
})();
