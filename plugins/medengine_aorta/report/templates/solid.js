// Drawn with a depth buffer on a plain canvas: hospital desktops often have no WebGL.
(() => {
  const data = JSON.parse(document.querySelector("#solid-data").textContent);
  const canvas = document.querySelector("#solid");
  const pen = canvas.getContext("2d");
  const { width, height } = canvas;
  const scale = (0.5 * height - 8) / data.reach;
  const count = data.s.length;
  const dot = (axis, values, at) => axis[0] * values[at] + axis[1] * values[at + 1] + axis[2] * values[at + 2];
  const RING = [20, 60, 170];
  let turn = data.turn;
  let tilt = 0;
  let section = NaN;
  let waiting = false;

  // The world directions (LPS) of right, down and away from the viewer.
  function axes() {
    const [a, b, c, d] = [Math.cos(turn), Math.sin(turn), Math.cos(tilt), Math.sin(tilt)];
    return [[a, b, 0], [b * d, -a * d, -c], [-b * c, a * c, -d]];
  }

  // For each vertex: x, y, depth, red, green, blue, s.
  function project([right, down, away]) {
    const light = away.map((value, i) => (-0.87 * value - 0.35 * right[i] - 0.35 * down[i]) / 99);
    return Array.from({ length: count }, (_, i) => {
      const [x, y, z] = [right, down, away].map((axis) => (dot(axis, data.vertices, 3 * i) * scale) / 10);
      const shade = 0.5 + 0.55 * Math.max(dot(light, data.normals, 3 * i), 0);
      const colour = data.colours.slice(3 * i, 3 * i + 3).map((value) => value * shade);
      return [x + width / 2, y + height / 2, z, ...colour, data.s[i]];
    });
  }

  function triangle(a, b, c, pixels, depths) {
    const area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1]);
    const [left, right] = [Math.max(Math.min(a[0], b[0], c[0]), 0), Math.min(Math.max(a[0], b[0], c[0]), width - 1)];
    const [top, bottom] = [Math.max(Math.min(a[1], b[1], c[1]), 0), Math.min(Math.max(a[1], b[1], c[1]), height - 1)];
    for (let y = Math.ceil(top); y <= bottom; y++) {
      for (let x = Math.ceil(left); x <= right; x++) {
        const u = ((b[0] - x) * (c[1] - y) - (c[0] - x) * (b[1] - y)) / area;
        const v = ((c[0] - x) * (a[1] - y) - (a[0] - x) * (c[1] - y)) / area;
        const w = 1 - u - v;
        const at = y * width + x;
        const depth = u * a[2] + v * b[2] + w * c[2];
        const s = u * a[6] + v * b[6] + w * c[6];
        if (!(Math.min(u, v, w) > -1e-6 && depth < depths[at] && s < data.end)) continue;
        depths[at] = depth;
        const ring = Math.abs(s - section) < 0.6;
        for (let k = 0; k < 3; k++) pixels[4 * at + k] = ring ? RING[k] : u * a[3 + k] + v * b[3 + k] + w * c[3 + k];
        pixels[4 * at + 3] = 255;
      }
    }
  }

  // Names stand in a column on each side, in the order of their points, so that none covers another.
  function name(marks, side) {
    let y = 0;
    pen.textAlign = side < 0 ? "right" : "left";
    for (const mark of marks.sort((a, b) => a.y - b.y)) {
      const x = width / 2 + side * 0.27 * width;
      y = Math.max(mark.y - 16, y + 30);
      pen.beginPath();
      pen.arc(mark.x, mark.y, 6, 0, 2 * Math.PI);
      pen.fill();
      pen.moveTo(mark.x, mark.y);
      pen.lineTo(x, y);
      pen.stroke();
      pen.fillText(mark.text, x + side * 6, y, 0.22 * width);
    }
  }

  function annotate([right, down]) {
    Object.assign(pen, { font: "24px system-ui, sans-serif", textBaseline: "middle", lineWidth: 1.5 });
    pen.fillStyle = pen.strokeStyle = "#1c2430";
    const marks = data.landmarks.map((mark) => ({
      text: mark[0],
      x: width / 2 + scale * dot(right, mark, 1),
      y: height / 2 + scale * dot(down, mark, 1),
    }));
    name(marks.filter((mark) => mark.x < width / 2), -1);
    name(marks.filter((mark) => mark.x >= width / 2), 1);
    pen.textAlign = "center";
    pen.fillStyle = pen.strokeStyle = "#566273";
    for (const [letter, ...way] of [["L", 1, 0, 0], ["A", 0, -1, 0], ["S", 0, 0, 1]]) {
      const [x, y] = [dot(right, way, 0), dot(down, way, 0)];
      pen.stroke(new Path2D(`M62 ${height - 62}l${34 * x} ${34 * y}`));
      pen.fillText(letter, 62 + 50 * x, height - 62 + 50 * y);
    }
  }

  function draw() {
    const view = axes();
    const points = project(view);
    const image = pen.createImageData(width, height);
    const depths = new Float32Array(width * height).fill(Infinity);
    for (let i = 0; i < data.faces.length; i += 3) {
      triangle(points[data.faces[i]], points[data.faces[i + 1]], points[data.faces[i + 2]], image.data, depths);
    }
    pen.putImageData(image, 0, 0);
    annotate(view);
    waiting = false;
  }

  function redraw() {
    if (!waiting) requestAnimationFrame(draw);
    waiting = true;
  }

  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    turn -= event.movementX / 100;
    tilt = Math.max(-1.5, Math.min(1.5, tilt + event.movementY / 100));
    redraw();
  });
  document.addEventListener("section", (event) => {
    section = event.detail;
    redraw();
  });
  draw();
})();
