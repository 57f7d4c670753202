"""The system's Chromium, driven by Playwright."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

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
