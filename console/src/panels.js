// The sidebar and the inspector, which cover the chat when the window is too narrow for both.

import { byId } from "./dom.js";

/** The same widths as in layout.css. */
const sidebarCovers = matchMedia("(max-width: 760px)");
const inspectorCovers = matchMedia("(max-width: 1100px)");

/** @typedef {"sidebar" | "inspector"} Panel */

/** @param {Panel} panel */
const isOpen = (panel) => byId(`open-${panel}`).ariaExpanded === "true";

/** Keeps focus out of the parts of the page that an open panel covers. */
function arrange() {
  const isDrawerOut = sidebarCovers.matches && isOpen("sidebar");
  const isAllCovered = inspectorCovers.matches && isOpen("inspector");
  byId("app").classList.toggle("drawer-out", isDrawerOut);
  byId("inspector").hidden = !isOpen("inspector");
  byId("chat").inert = byId("skip").inert = isDrawerOut || isAllCovered;
  byId("sidebar").inert = isAllCovered;
}

/**
 * @param {Panel} panel
 * @param {boolean} open
 */
export function setPanel(panel, open) {
  if (isOpen(panel) === open) return;
  byId(`open-${panel}`).ariaExpanded = String(open);
  arrange();
  byId(`${open ? "close" : "open"}-${panel}`).focus();
}

export function setUpPanels() {
  for (const panel of /** @type {const} */ (["sidebar", "inspector"])) {
    byId(`open-${panel}`).addEventListener("click", () => setPanel(panel, !isOpen(panel)));
    byId(`close-${panel}`).addEventListener("click", () => setPanel(panel, false));
    byId(panel).addEventListener("keydown", ({ key }) => key === "Escape" && setPanel(panel, false));
  }
  byId("scrim").addEventListener("click", () => setPanel("sidebar", false));
  byId("skip").addEventListener("click", () => byId("message").focus());
  for (const query of [sidebarCovers, inspectorCovers]) query.addEventListener("change", arrange);
}
