import { announce, byId } from "./dom.js";

const KEY = "jangate.console.theme";
const THEMES = ["system", "light", "dark"];

export function setUpTheme() {
  const control = byId("theme");
  let theme = THEMES.find((it) => it === localStorage.getItem(KEY)) ?? "system";
  const apply = () => {
    document.documentElement.dataset.theme = theme;
    control.ariaLabel = control.title = `Theme: ${theme}`;
  };
  control.addEventListener("click", () => {
    theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    localStorage.setItem(KEY, theme);
    apply();
    announce(control.title);
  });
  apply();
}
