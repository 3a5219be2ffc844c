"""Gives the site the repository's directory layout, so that the same relative links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
# The manual, and the files outside docs/ that it links to.
SOURCE_PATTERNS = ["*.md", "docs/**/*.md", "docs/**/*.png", "docs/**/*.gif", "examples/*.*", "src/**/*NOTICES.txt"]


def on_files(files, config):
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    source_paths = [path.relative_to(ROOT).as_posix() for pattern in SOURCE_PATTERNS for path in ROOT.glob(pattern)]
    source_files = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in source_paths]
    return Files(theme_files + source_files)
