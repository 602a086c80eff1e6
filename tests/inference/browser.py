"""Headless Chromium through Selenium, with no network use of its own."""

import os
import shutil

from selenium import webdriver

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1280,800"),
)


def find_browser():
    """The paths of the browser and its driver, or None."""
    paths = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    return paths if all(paths) else None


def open_browser(profile_directory):
    options = webdriver.ChromeOptions()
    options.binary_location, driver_path = find_browser()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS, f"--user-data-dir={profile_directory}", *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    # Given the driver's path, Selenium does not run its manager, which downloads and reports use.
    return webdriver.Chrome(options, webdriver.ChromeService(driver_path))
