// Gradients, text, translucency, clipping and a layer, which each take a shader of their own.
import QtQuick

Window {
    width: 640; height: 480; visible: true; color: "#204060"

    Repeater {
        model: 6
        Rectangle {
            x: 60 + index * 85; y: 120; width: 110; height: 220; radius: 24
            rotation: index * 9; opacity: 0.8; clip: true; layer.enabled: index % 2 == 1
            gradient: Gradient {
                GradientStop { position: 0; color: Qt.hsva(index / 6, 1, 1, 1) }
                GradientStop { position: 1; color: "white" }
            }
            Text { anchors.centerIn: parent; text: "Quick " + index; font.pixelSize: 32 }
        }
    }
}
