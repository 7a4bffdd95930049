const tooltip = document.getElementById("tooltip");

function showDetails(event) {
  const owner = event.target.closest("[data-details]");
  tooltip.hidden = !owner;
  if (!owner) {
    return;
  }
  // Names come from the model file, so they are only ever text.
  tooltip.textContent = owner.dataset.details;
  const box = owner.getBoundingClientRect();
  const x = (event.clientX ?? box.left) + 14;
  const y = (event.clientY ?? box.top) + 14;
  tooltip.style.left = Math.max(0, Math.min(x, innerWidth - tooltip.offsetWidth - 20)) + "px";
  tooltip.style.top = Math.max(0, Math.min(y, innerHeight - tooltip.offsetHeight - 4)) + "px";
}

document.body.addEventListener("mousemove", showDetails);
document.body.addEventListener("focusin", showDetails);
