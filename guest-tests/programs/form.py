"""A button above a text field. It prints what happens to them, a line each."""

from PyQt6.QtWidgets import QApplication, QLineEdit, QPushButton, QSizePolicy, QVBoxLayout, QWidget


def submit() -> None:
    print("text", field.text(), flush=True)
    field.clear()
    button.setFocus()


application = QApplication([])
button = QPushButton("Press")
button.clicked.connect(lambda: print("click", flush=True))
field = QLineEdit()
field.returnPressed.connect(submit)

window = QWidget()
rows = QVBoxLayout(window)
for widget in (button, field):
    widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
    rows.addWidget(widget)
window.resize(640, 400)
window.show()
application.exec()
