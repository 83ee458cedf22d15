from pathlib import Path

from virtgpud import Guest

KNOB = Path(__file__).with_name("knob.png")


def test_the_volume_is_saved(guest: Guest) -> None:
    guest.spawn("python3", "app.py")
    loud = guest.wait_for("Loud")
    guest.drag(guest.wait_for(KNOB, tolerance=16), loud)
    guest.click("Save as")
    guest.wait_for("The volume is 100")
    guest.move((5, 5))
    guest.assert_screen("saved", tolerance=8)
