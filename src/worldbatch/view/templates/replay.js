// Shows the caption of the moment that the player's slider stands at.

const { fps, captions } = JSON.parse(document.getElementById("captions").textContent);
const caption = document.getElementById("caption");
const player = document.getElementById("root");
const ROUNDING = 1e-6; // of a picture: 0.29 * 100 is less than 29

function followSlider() {
  const seconds = Number(player.querySelector("[role=slider]")?.getAttribute("aria-valuenow") ?? 0);
  const picture = Math.min(Math.floor(seconds * fps + ROUNDING), captions.length - 1);
  caption.textContent = captions[picture];
}

new MutationObserver(followSlider).observe(player, {
  subtree: true,
  attributeFilter: ["aria-valuenow"],
});
