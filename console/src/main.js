import { App } from "./app.js";
import { drawPageIcons } from "./icons.js";
import { reporting } from "./notices.js";
import { setUpPanels } from "./panels.js";
import { signIn } from "./sign-in.js";
import { tab } from "./tab-state.js";
import { setUpTheme } from "./theme.js";

drawPageIcons();
setUpTheme();
setUpPanels();
const me = await signIn();
/** @param {string | null} name */
const named = (name) => me.profiles.find((profile) => profile.name === name);
const profile = named(tab.profile.get()) ?? named("default") ?? me.profiles[0];
await reporting(() => new App(me, profile).start())();
