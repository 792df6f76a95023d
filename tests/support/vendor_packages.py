"""Makes a vendor's package look installed."""


def install_entry_point(site, group, target):
    info = site / "vendor_plugin-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: vendor-plugin\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nvendor = {target}\n")
