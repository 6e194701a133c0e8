"""A horizontal bar chart as SVG."""

from xml.etree import ElementTree

WIDTH, TOP, ROW, LEFT, LONGEST_BAR = 760, 68, 32, 220, 440


def bar_chart(title, subtitle, bars, marked):
    """It has its own white ground, so that it reads on a dark page too."""
    height = TOP + ROW * len(bars) + 12
    frame = {"viewBox": f"0 0 {WIDTH} {height}", "width": str(WIDTH), "role": "img"}
    svg = ElementTree.Element("svg", frame, xmlns="http://www.w3.org/2000/svg", style="font: 14px sans-serif")

    def add(tag, text=None, **attributes):
        spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, spelled).text = text

    add("title", title)
    add("rect", width=WIDTH, height=height, rx=6, fill="white")
    add("text", title, x=16, y=28, font_size=17, font_weight="bold")
    add("text", subtitle, x=16, y=48, font_size=12, fill="#57606a")
    for row, (name, value) in enumerate(bars.items()):
        top, length = TOP + ROW * row, round(LONGEST_BAR * value / max(bars.values()))
        colour, weight = ("#0969da", "bold") if name == marked else ("#8c959f", "normal")
        add("text", name, x=LEFT - 10, y=top + 16, text_anchor="end", font_weight=weight)
        add("rect", x=LEFT, y=top, width=length, height=22, fill=colour)
        add("text", f"{round(value, -3):,.0f}", x=LEFT + length + 8, y=top + 16, font_weight=weight)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg) + b"\n"
