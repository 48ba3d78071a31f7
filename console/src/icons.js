import { button } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

/** @type {Record<string, string>} */
const PATHS = {
  agent: "M5 9h14v11H5zM12 9V4h-2M9.5 14v1M14.5 14v1M2 13v3M22 13v3",
  close: "M6 6l12 12M18 6L6 18",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14",
  contrast: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 8h7.5M12 12h9M12 16h7.5",
  down: "M12 5v14M6 13l6 6 6-6",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 4M15.5 9h.01",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H10",
  menu: "M4 7h16M4 12h16M4 17h16",
  pencil: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  plus: "M12 5v14M5 12h14",
  shield: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM12 8v4M12 15.5h.01",
  stop: "M6 6h12v12H6z",
  tool: "M5 7l5 5-5 5M13 17h6",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

/** @param {string} name */
export function icon(name) {
  const [svg, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => unknown} onClick
 */
export function iconButton(name, label, onClick) {
  const node = button("", onClick, "icon");
  node.ariaLabel = node.title = label;
  node.append(icon(name));
  return node;
}

export function drawPageIcons() {
  for (const node of document.querySelectorAll("button[data-icon]")) {
    node.prepend(icon(node.getAttribute("data-icon") ?? ""));
    if (node.ariaLabel) node.setAttribute("title", node.ariaLabel);
  }
}
