// The page. Each of these modules takes charge of its part as it is loaded.

import "./copying.js";
import "./downloads.js";
import "./files.js";
import "./fullscreen.js";
import "./gamepad.js";
import "./keyevents.js";
import "./menus.js";
import "./microphone.js";
import "./onscreen.js";
import "./panel.js";
import "./pasting.js";
import "./pointer.js";
import "./screenshot.js";
import "./sizing.js";
import "./sound.js";
import "./text.js";
import "./toolbar.js";
import "./touch.js";
import { stayConnected } from "./link.js";

stayConnected();
