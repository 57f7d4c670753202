"""The system's Chromium, driven by Playwright."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from support.node import FOLDER, node_script
from support.programs import need

PHONE = {"width": 375, "height": 740}
DESKTOP = {"width": 1280, "height": 800}


@asynccontextmanager
async def chromium():
    program = need("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            await browser.close()


async def serious_findings(page):
    """What axe-core finds serious or critical on the page as it stands."""
    node_script("")
    await page.evaluate((FOLDER / "node_modules" / "axe-core" / "axe.min.js").read_text(encoding="utf-8"))
    found = (await page.evaluate("axe.run({preload: false})"))["violations"]
    return [
        (each["id"], [node["html"] for node in each["nodes"]])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]
